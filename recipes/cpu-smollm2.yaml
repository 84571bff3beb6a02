# A few real multi-turn steps on a laptop's CPU. The model is too small to write a kernel, so it plays
# Countdown, where an answer in the right form already earns something.
model: HuggingFaceTB/SmolLM2-135M-Instruct
out: runs/cpu-smollm2
environment: countdown
difficulty: easy
max_turns: 2
steps: 2
tasks_per_step: 1
group_size: 12
batch_size: 2
max_reply_tokens: 32
temperature: 0.8
lora_rank: 8
credit: leave-one-out
