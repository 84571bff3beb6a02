import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def log_softmax(logits, mask):
    logits = tl.where(mask, logits, -float("inf"))
    shifted = logits - tl.max(logits, axis=0)
    return tl.where(mask, shifted - tl.log(tl.sum(tl.exp(shifted), axis=0)), 0.0)


@triton.jit
def distillation_loss_kernel(student_ptr, teacher_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    offsets = tl.arange(0, BLOCK)
    mask = offsets < columns
    log_student = log_softmax(tl.load(student_ptr + row * columns + offsets, mask=mask), mask)
    log_teacher = log_softmax(tl.load(teacher_ptr + row * columns + offsets, mask=mask), mask)
    # Past the row's end both are 0, which adds nothing.
    tl.store(out_ptr + row, tl.sum(tl.exp(log_teacher) * (log_teacher - log_student), axis=0))


class ModelNew(nn.Module):
    def forward(self, student, teacher):
        student, teacher = student.contiguous(), teacher.contiguous()
        rows, columns = student.shape
        out = student.new_empty(rows)
        distillation_loss_kernel[(rows,)](
            student, teacher, out, columns, BLOCK=triton.next_power_of_2(columns), num_warps=8
        )
        return out
