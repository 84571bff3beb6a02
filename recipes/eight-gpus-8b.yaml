# Qwen3-8B with full weights on eight 80 GB GPUs: 0 to 3 train, 4 and 5 generate, 6 and 7 judge.
# Start the generator first:
#   CUDA_VISIBLE_DEVICES=4,5 trl vllm-serve --model Qwen/Qwen3-8B --host 127.0.0.1 \
#       --tensor-parallel-size 2 --max-model-len 24576
model: Qwen/Qwen3-8B
out: runs/eight-gpus-8b
max_turns: 4
steps: 200
tasks_per_step: 8
group_size: 16
save_steps: 10
eval_steps: 20
eval_episodes: 128
skip_flat_after: 2
credit: future
# A reasoning model: each turn is a sample of its own, without the earlier thinking.
context: turns
max_reply_tokens: 12288
max_context_tokens: 24576
generation: vllm
services:
  gpus: "6,7"
  rubric: smooth
processes: 4
accelerate:
  distributed_type: FSDP
  mixed_precision: bf16
  fsdp_config:
    fsdp_version: 2
    fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
    fsdp_reshard_after_forward: true
    fsdp_state_dict_type: FULL_STATE_DICT
    fsdp_cpu_ram_efficient_loading: true
trl:
  vllm_mode: server
  vllm_server_port: 8000
  epsilon_high: 0.28
  max_grad_norm: 0.5
  # The other ranks wait in NCCL while the server generates a whole turn.
  ddp_timeout: 7200
