_target_: milbench.plugins.datasets.videos.Videos
description: Your own clips, in a folder per class or with a CSV of path, label and subject
usual: {feature: stip}
