-- Format version 2. `state` is now the lifecycle of a run's first node. This is all else, as JSON:
-- what its nodes share, and the lifecycles of the others.

ALTER TABLE runs ADD COLUMN crew TEXT NOT NULL DEFAULT '[{},[]]';
