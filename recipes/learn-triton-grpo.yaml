# GRPO on one GPU for the small model that `python -m benchmarks.learn_triton` pretrains.
# That benchmark runs this recipe, and leaves the model and the tasks that are named here.
model: runs/learn-triton/pretrained
out: runs/learn-triton-grpo
max_turns: 1
# A correct kernel holds the GPU for about 0.6 s, so verdicts take most of each step.
steps: 12
tasks_per_step: 4
group_size: 6
batch_size: 24
learning_rate: 3e-5
# Room for the longest solutions, or their failing would favour short ones.
max_reply_tokens: 1280
generation: transformers
services:
  tasks: runs/learn-triton/tasks
  prompt_template: recipes/learn-triton.jinja
  rubric: smooth
trl:
  gradient_checkpointing: false
