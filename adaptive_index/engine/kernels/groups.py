"""The groups in which the kernels are compiled and loaded, each when a search first needs it."""

from ..runtime.loading import KernelGroup

PLAIN_KERNELS = KernelGroup()  # a few queries on rows that are not prepared, and the end of every search
PRODUCT_KERNELS = KernelGroup(PLAIN_KERNELS)  # a batch on such rows
BUILDING_KERNELS = KernelGroup(PLAIN_KERNELS)
LONE_KERNELS = KernelGroup(BUILDING_KERNELS)  # a few queries on a layout
BATCH_KERNELS = KernelGroup(BUILDING_KERNELS, PRODUCT_KERNELS)  # a batch on a layout
ALL_KERNELS = KernelGroup(LONE_KERNELS, BATCH_KERNELS)
