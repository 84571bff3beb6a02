# A 4B model with LoRA on one 80 GB GPU, which the trainer and the evaluator use in turns.
# Without a GPU it is refused, unless --evaluator names the interpreter or the mock.
model: Qwen/Qwen3-4B-Instruct-2507
out: runs/one-gpu-lora
max_turns: 3
steps: 200
tasks_per_step: 4
group_size: 8
max_reply_tokens: 2048
max_context_tokens: 12288
lora_rank: 32
credit: leave-one-out
# Where vLLM is installed, it generates instead.
compiled_sampling: true
eval_steps: 20
eval_episodes: 32
skip_flat_after: 2
services:
  rubric: smooth
  partial_credit: true
