# On each machine, with its own number from 0 and the address of machine 0:
# accelerate launch --config_file accelerate_configs/several-machines.yaml --machine_rank N --main_process_ip ADDRESS \
#     -m hf_pretrain pretrain ...
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 2
num_processes: 16  # one for each GPU of all the machines
gpu_ids: all
main_process_port: 29500
rdzv_backend: static
same_network: true
mixed_precision: "no"  # the recipe decides, by training.bf16
use_cpu: false
