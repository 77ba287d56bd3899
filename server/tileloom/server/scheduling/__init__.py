"""Who runs when: admission, batching and threads."""
