"""On-policy data: a store that grows, its advantages, and its minibatches."""
