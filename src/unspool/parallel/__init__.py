"""Actors in other processes, which write to one owner's store through shared memory."""
