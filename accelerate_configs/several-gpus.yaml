# accelerate launch --config_file accelerate_configs/several-gpus.yaml -m hf_pretrain pretrain ...
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 8  # one for each GPU
gpu_ids: all
mixed_precision: "no"  # the recipe decides, by training.bf16
use_cpu: false
