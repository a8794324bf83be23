import pytest
import torch

from contrastive.predict.classifier import confidence, fit_temperature


@pytest.mark.parametrize("scale", [0.01, 1, 6])
def test_the_temperature_that_made_the_labels_is_found(scale):
    logits = 2 * torch.randn(6000, 7)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert fit_temperature(scale * logits, labels) == pytest.approx(scale, rel=0.07)


def test_a_few_rows_without_a_mistake_promise_no_certainty():
    logits = torch.tensor([[9.0, 0, -torch.inf]]).repeat(8, 1)
    temperature = fit_temperature(logits, torch.zeros(8, dtype=torch.long))
    assert confidence(logits, temperature).tolist() == pytest.approx([9 / 10] * 8, abs=0.005)


def test_confidence_is_the_top_probability():
    logits = torch.randn(20, 5)
    torch.testing.assert_close(confidence(logits, 0.3).float(), (logits / 0.3).softmax(1).amax(1))
