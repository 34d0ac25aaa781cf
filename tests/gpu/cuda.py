"""Importing this skips a module of tests where there is no CUDA."""

import shutil

import pytest

if not shutil.which("nvidia-smi"):  # first, since importing PyTorch takes seconds
    pytest.skip("this machine has no NVIDIA GPU", allow_module_level=True)

import torch

if not torch.cuda.is_available():
    pytest.skip("this build of PyTorch sees no GPU", allow_module_level=True)


def small_model(dtype=torch.float32):
    torch.manual_seed(0)
    layers = torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 1)
    return torch.nn.Sequential(*layers).to("cuda", dtype)


def train_step(model, optimizer, seed=0):
    inputs = torch.randn(16, 4, generator=torch.Generator().manual_seed(seed)).to(model[0].weight)
    loss = (model(inputs) - inputs.sum(1, keepdim=True)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


def assert_copied_to_cpu(found, given):
    torch.testing.assert_close(found, given, rtol=0, atol=0, check_device=False)
    assert all(each.is_cpu for each in torch.utils._pytree.tree_leaves(found) if torch.is_tensor(each))
