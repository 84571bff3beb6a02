import torch
import torch.nn as nn


class Model(nn.Module):
    """Each row's KL divergence of a student's distribution from a teacher's, both given as logits."""

    def forward(self, student, teacher):
        log_student = torch.log_softmax(student, dim=-1)
        log_teacher = torch.log_softmax(teacher, dim=-1)
        return (log_teacher.exp() * (log_teacher - log_student)).sum(dim=-1)


rows = 8192
columns = 4000

WORKLOADS = [{}, {"rows": 21001, "columns": 1531}]
HIDDEN_WORKLOADS = [{"rows": 5800, "columns": 5600, "INTERPRETER_SIZES": {"rows": 2, "columns": 157}}]
INTERPRETER_SIZES = {"rows": 3, "columns": 131}


def get_inputs():
    return [torch.randn(rows, columns), torch.randn(rows, columns)]


def get_init_inputs():
    return []
