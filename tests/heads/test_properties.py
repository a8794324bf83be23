import torch
from hypothesis import given
from hypothesis import strategies as st

from contrastive.heads import NCE, Debiased, Decoupled, InfoNCE, NegativeSampling, Sigmoid

kinds = st.sampled_from([InfoNCE, NCE, Decoupled, Debiased, Sigmoid, NegativeSampling])
temperatures = st.floats(0.01, 2)


@st.composite
def batches(draw):
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**31)))
    shape = draw(st.integers(2, 4)), draw(st.integers(1, 9)), draw(st.integers(2, 6))
    labels = torch.randint(3, shape[1:2], generator=generator) if draw(st.booleans()) else None
    return torch.randn(shape, generator=generator, dtype=torch.float64), labels


def solve(head, z, labels):
    z = z.clone().requires_grad_()
    loss = head.to(z.dtype)(*z, labels=labels)
    return loss, torch.autograd.grad(loss, z)[0]


@given(kinds, temperatures, batches(), st.randoms(use_true_random=False))
def test_the_order_of_rows_does_not_matter(kind, temperature, batch, random):
    z, labels = batch
    order = random.sample(range(z.shape[1]), z.shape[1])
    loss, gradient = solve(kind(temperature), z, labels)
    shuffled = solve(kind(temperature), z[:, order], None if labels is None else labels[order])
    torch.testing.assert_close(shuffled, (loss, gradient[:, order]))


@given(kinds, temperatures, batches(), st.integers(1, 40), st.booleans())
def test_tiles_and_fusing_do_not_matter(kind, temperature, batch, tile_size, fused):
    torch.testing.assert_close(
        solve(kind(temperature, tile_size=tile_size, fused=fused), *batch),
        solve(kind(temperature, fused=False), *batch),
    )


@given(kinds, temperatures, batches(), st.floats(1e-3, 1e3))
def test_the_length_of_rows_does_not_matter(kind, temperature, batch, scale):
    z, labels = batch
    loss, gradient = solve(kind(temperature), z * scale, labels)
    torch.testing.assert_close((loss, gradient * scale), solve(kind(temperature), z, labels))


@given(
    kinds, temperatures, batches(), st.sampled_from([torch.float32, torch.float16, torch.bfloat16])
)
def test_lower_precision_inputs_are_computed_in_float32(kind, temperature, batch, dtype):
    z, labels = batch[0].to(dtype), batch[1]
    exact = kind(temperature).double()(*z.double(), labels=labels)
    torch.testing.assert_close(
        kind(temperature)(*z, labels=labels), exact.float(), rtol=1e-3, atol=1e-3
    )
