"""What makes the mini-bucket bounds tight and fast. No bound rests on it.

``ladder`` raises the table size step by step, and ``blocks`` does so part by part on a very large graph. At each size,
``planner`` picks among the elimination orders of ``orders``, ``plan`` and ``partition`` turn an order into
mini-buckets, and ``tuners`` tightens their bound. ``costs`` has the prices, and ``tuning`` the tuned numbers.
"""
