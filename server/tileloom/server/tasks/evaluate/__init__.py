"""The Evaluate stream: joins inference to scoring, task by task."""
