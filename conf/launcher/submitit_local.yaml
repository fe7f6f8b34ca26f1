cpus_per_task: 1
timeout_min: 720
