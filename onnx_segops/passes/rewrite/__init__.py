"""The rewrites of ``optimize``, in ``rules``, and the driver that applies them."""
