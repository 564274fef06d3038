"""Trains the example's network under Lightning's forked DDP, and saves each rank's weights."""

import sys
from pathlib import Path

import driver
import lightning
import torch
from learned_primal_dual import PrimalDual, fan_beam, simulate
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

folder, kind, ranks = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])


class Reconstructor(lightning.LightningModule):
    def __init__(self, A):
        super().__init__()
        self.network = PrimalDual(A, iterations=2, channels=4)

    def training_step(self, batch):
        x, y = batch
        return torch.nn.functional.mse_loss(self.network(y), x)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 1e-2)

    def on_train_end(self):
        weights = torch.cat([p.detach().cpu().flatten() for p in self.parameters()])
        torch.save(weights, folder / f"rank{self.global_rank}.pt")


driver.use_the_package_on_the_host()
torch.manual_seed(0)
A = fan_beam(16)
x, y = simulate(A, 8, torch.Generator().manual_seed(0))
model = Reconstructor(A)


@torch.no_grad()
def loss():
    return model.training_step((x, y)).item()


before = loss()
assert not driver.is_initialised()
lightning.Trainer(
    accelerator=kind,
    devices=ranks,
    strategy=DDPStrategy(start_method="fork", process_group_backend="gloo"),
    plugins=[LightningEnvironment()],
    max_epochs=20,
    default_root_dir=folder,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
).fit(model, torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), batch_size=4))
torch.save((before, loss()), folder / "losses.pt")
