"""The groups in which the kernels are compiled and loaded."""

from ..runtime.loading import KernelGroup

PLAIN_KERNELS = KernelGroup()
PRUNED_KERNELS = KernelGroup(PLAIN_KERNELS)
