import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from hamflow.training.optimizer import FlatAdam


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 3)), min_size=1, max_size=5))
def test_it_is_adamw_on_matrices_and_adam_elsewhere_each_at_its_own_pace(layout):
    torch.manual_seed(0)
    ours = [nn.Parameter(torch.randn([3] * axes)) for axes, _ in layout]
    theirs = [nn.Parameter(each.detach().clone()) for each in ours]
    delays = [delay for _, delay in layout]
    flat = FlatAdam(ours, 0.5, dict(zip(ours, delays, strict=True)))
    groups = [{"params": [each], "weight_decay": 0.5 * (each.ndim == 2)} for each in theirs]
    adamw = torch.optim.AdamW(groups, 0.1, betas=(0.9, 0.99))
    for count in range(1, 7):
        gradients = [torch.randn_like(each) for each in ours]
        flat.step(nn.utils.parameters_to_vector(gradients), 0.1)
        for each, gradient, delay in zip(theirs, gradients, delays, strict=True):
            each.grad = None if count % delay else gradient
        adamw.step()
    torch.testing.assert_close(ours, theirs)
