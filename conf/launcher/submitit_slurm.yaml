name: milbench
cpus_per_task: 2
mem_gb: 8
timeout_min: 720
max_num_timeout: 3 # a requeued job goes on from its last fold
gpus_per_node: null # 1 asks for a GPU, which device=auto then uses
