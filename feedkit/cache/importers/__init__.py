"""`FeedCache.updates`: the call, one of its updates, and the rules for a reader's position."""
