"""One scan over several processes, on `torch.distributed`. See docs/distributed.md."""

from .sharded import ShardedProjector

__all__ = ["ShardedProjector"]
