"""One seeded history: a fleet, random steps, and then the second half of the promise."""

from itertools import cycle
from random import Random

from tests.simulation import mishaps, rollouts, users
from tests.simulation.ending import finish
from tests.simulation.sequences import SEQUENCES
from tests.simulation.world import World

PAUSES = 0.05, 0.05, 1, 1, 3, 25, 25, 100, 650, 650
LENGTH = 10
STEPS = [
    *[users.edit_policy, users.edit_machines, mishaps.begin_fault] * 4,
    *[users.approve, users.revert, mishaps.restart] * 2,
    *[users.create_policy, users.edit_selector, users.delete_policy, users.relabel_cluster],
    *[users.deploy, users.delete_budget, users.rename_budget, users.pause, users.resume],
    *[users.move, users.replace, users.change_shard, users.tamper_with_records],
    *[mishaps.join, mishaps.go, mishaps.drain, mishaps.restore, mishaps.drift, mishaps.surge],
    *[mishaps.stop_shard, mishaps.toggle_cluster, mishaps.toggle_pod_rights],
]


def a_fleet(seed, *, frail=None):
    """Half have limits of their own, and half of those no Pods.

    A third are `frail`: they meet failing Pods and PodDisruptionBudgets, and most have stages.
    """
    random = Random(f"fleet {seed}")
    world, limited = World(seed, ("", "b") if random.random() < 0.3 else ("",)), seed % 2
    sizes = {"eu": random.choice([4, 4, 4, 11]), "us": 2}
    world.frail = seed % 3 == 2 if frail is None else frail
    sizes |= {"ap": 1} if world.frail and random.random() < 0.5 else {}
    for name, shard in zip(sizes, cycle(world.shards)):
        world.add_site(name, shard)
    if world.frail and random.random() < 0.8:
        rollouts.create_stages(world)
    for _ in range(2):
        users.create_policy(world, limited=limited)
    for _ in range(limited * random.choice([0, 1, 1, 2])):
        users.create_budget(world)
    world.recording = seed % 16 == 15
    world.start()
    world.wait(5)
    for site in world.state.sites.values():
        for _ in range(sizes[site.name]):
            mishaps.add_host(world, site)
    world.wait(1)
    for site in world.state.sites.values() if seed % 4 != 1 else ():
        for _ in range(random.choice([1, 2, 3])):
            users.deploy(world, site)
    world.wait(random.choice([5, 100, 700]))
    return world


def live(world, steps=None):
    if steps is None:
        # A history with few kinds of step repeats each, and so gets further than a mix of all.
        known = STEPS + rollouts.STEPS * world.frail
        kinds = [each for each in dict.fromkeys(known) if world.random.random() < 0.35]
        found = [each for each in known if each in (*kinds, users.edit_machines)]
        steps = world.random.choices(found, k=LENGTH)
        own = world.frail and world.random.random() < 0.7
        sequence = world.random.choice(rollouts.SEQUENCES if own else SEQUENCES)
        steps[world.random.randrange(LENGTH)] = sequence
    try:
        for step in steps:
            world.note(step.__name__, None)
            world.note("  that was", step(world))
            world.changed()
            world.wait(world.random.choice(PAUSES))
        finish(world)
    except Exception as error:
        error.add_note(world.told())
        raise
    return world
