import numpy as np
import pytest
import torch
from support.corpus import get_corpus_path

from SpineLabelerLib.datasets.cases import find_cases
from SpineLabelerLib.training import training_loop
from SpineLabelerLib.training.config import TrainingSchedule
from SpineLabelerLib.training.networks import SmallUNet
from SpineLabelerLib.training.sagittal.dataset import SagittalDataset
from SpineLabelerLib.training.sagittal.losses import compute_centerline_loss


def test_interrupted_run_resumes_to_identical_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(training_loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
    dataset = SagittalDataset(find_cases(get_corpus_path("train/mr-lumbar/spider-slabs"))[:2], 0)

    def run_training(checkpoint_name, max_batch_count):
        torch.manual_seed(0)
        network, remaining_batches = SmallUNet(), iter(range(max_batch_count))

        def sample_batch(rng):
            next(remaining_batches)
            return dataset.sample_centerline_batch(rng)

        schedule = TrainingSchedule(5, 1e-3)
        training_loop.train_network(
            network, sample_batch, compute_centerline_loss, schedule, tmp_path / checkpoint_name
        )
        return network.state_dict()

    with pytest.raises(StopIteration):
        run_training("interrupted.pt", 3)
    resumed, uninterrupted = run_training("interrupted.pt", 2), run_training("uninterrupted.pt", 5)
    assert all(torch.equal(resumed[name], value) for name, value in uninterrupted.items())


def test_checkpoint_keeps_its_stored_keys(tmp_path):
    def sample_batch(rng):
        return [{"image": rng.random((1, 32, 32), np.float32)}]

    path = tmp_path / "checkpoint.pt"
    training_loop.train_network(
        SmallUNet(), sample_batch, lambda outputs, _: outputs[0].mean(), TrainingSchedule(1, 1e-3), path
    )
    assert list(torch.load(path, weights_only=True)) == ["network", "optimiser", "step"]
