"""MuZero by self-play on a PettingZoo board game. It stops when it seldom loses to random play."""

import argparse
import time

import numpy as np
import pettingzoo
import torch
from torch import nn

import unspool as us

GAMES = {
    "tictactoe": {"id": "classic/tictactoe-v3"},
    "go": {"id": "classic/go-v6", "board_size": 9},
}
TABLES, MOST_MOVES, UNROLL, WIDTH, SIMULATIONS = 64, 200, 5, 128, 24

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--game", choices=GAMES, default="tictactoe")
parser.add_argument("--rounds", type=int, default=20_000, help="of a move at every table")
parser.add_argument("--batch", type=int, default=256)
parser.add_argument("--tests", type=int, default=200, help="games as each player; 0 for none")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()
torch.manual_seed(args.seed)
torch.set_num_threads(1)
rng = np.random.default_rng(args.seed)


def new_game():
    options = dict(GAMES[args.game])
    game = pettingzoo.make("aec", options.pop("id"), **options)
    game.reset()
    return game


def view(game):
    """The board as the player to move sees it, and that player's legal moves."""
    seen = game.observe(game.agent_selection)
    return seen["observation"], seen["action_mask"].astype(bool)


def dense(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.ReLU(), nn.Linear(WIDTH, outputs))


CELLS, ACTIONS = (part.size for part in view(new_game()))
support = us.Support(-1, 1, 3, scale=False)
represent = nn.Sequential(dense(CELLS, WIDTH), nn.LayerNorm(WIDTH))
advance = nn.Sequential(dense(WIDTH + ACTIONS, WIDTH), nn.LayerNorm(WIDTH))
heads = dense(WIDTH, ACTIONS + 2 * support.bins)
optimizer = torch.optim.Adam(nn.ModuleList([represent, advance, heads]).parameters(), lr=1e-3)


def after(state, action):
    return advance(torch.cat([state, torch.eye(ACTIONS)[action]], -1))


def predict(state):
    """The logits of the policy, of the value, and of the reward of the move that led here."""
    return heads(state).split([ACTIONS, support.bins, support.bins], -1)


@torch.no_grad()
def search(boards, legal, noise):
    """Tree search at B boards at once. Gives the visit shares [B, ACTIONS] and the values [B]."""
    trees, shape = np.arange(len(boards)), (len(boards), SIMULATIONS + 1, ACTIONS)
    prior, visits, totals = np.zeros((3, *shape))  # by tree, node and move
    child, rewards = np.zeros(shape, int), np.zeros(shape[:2])
    states = torch.zeros(*shape[:2], WIDTH)
    states[:, 0] = represent(torch.from_numpy(boards).flatten(1).float())
    root = predict(states[:, 0])[0].masked_fill(torch.from_numpy(~legal), -1e9).softmax(-1).numpy()
    prior[:, 0] = (1 - noise) * root + noise * rng.dirichlet([0.5] * ACTIONS, len(boards))
    for new in range(1, SIMULATIONS + 1):
        live, node, path = trees, np.zeros_like(trees), []
        parents, moves = np.zeros((2, len(boards)), int)
        while len(live):
            seen = visits[live, node]
            bonus = 1.5 * prior[live, node] * np.sqrt(1 + seen.sum(1, keepdims=True)) / (1 + seen)
            score = totals[live, node] / np.maximum(seen, 1) + bonus
            move = np.where(legal[live] | (node > 0)[:, None], score, -np.inf).argmax(1)
            path.append((live, node, move))
            parents[live], moves[live], node = node, move, child[live, node, move]
            live, node = live[node > 0], node[node > 0]
        states[:, new], child[trees, parents, moves] = after(states[trees, parents], moves), new
        policy, value, reward = (logits.softmax(-1).numpy() for logits in predict(states[:, new]))
        prior[:, new], value, rewards[:, new] = policy, *map(support.decode, (value, reward))
        for live, node, move in reversed(path):
            value[live] = rewards[live, child[live, node, move]] - value[live]  # players alternate
            visits[live, node, move] += 1
            totals[live, node, move] += value[live]
    return visits[:, 0] / SIMULATIONS, totals[:, 0].sum(1) / SIMULATIONS


def learn(batch):
    states = [represent(torch.from_numpy(batch["obs"]).float())]
    for action in batch["action"].T:
        states.append(after((states[-1] + states[-1].detach()) / 2, action))  # halves the gradient
    policy, value, reward = predict(torch.stack(states, 1))
    losses = {
        "policy": -(torch.from_numpy(batch["policy"]) * policy.log_softmax(-1)).sum(-1),
        "value": support.cross_entropy(value, batch["value"]),
        "reward": support.cross_entropy(reward, batch["reward"]),
    }
    loss = sum(us.masked_mean(losses[key], batch["mask"][key], over="steps") for key in losses)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.item()


def loss_rate(seat):
    """The share of games lost to random play, as the first or the second player."""
    games, lost = [new_game() for _ in range(args.tests)], 0
    me = games[0].possible_agents[seat]
    for turn in range(MOST_MOVES):
        boards, legal = map(np.stack, zip(*map(view, games), strict=True))
        liking = (
            search(boards, legal, 0)[0] if turn % 2 == seat else rng.random(legal.shape) * legal
        )
        for game, move in zip(games, liking.argmax(1), strict=True):
            game.step(move)
            lost += game.rewards[me] < 0
        if not (games := [game for game in games if not game.terminations[me]]):
            break
    return lost / args.tests


buffer = us.Buffer(50_000)
games, writers = [new_game() for _ in range(TABLES)], [buffer.writer() for _ in range(TABLES)]
replay = us.Unroll(
    buffer, steps=UNROLL, n_step=10, gamma=1, num_actions=ACTIONS, flatten=True, seed=args.seed
)

start, turns = time.monotonic(), np.zeros(TABLES, int)
for played in range(1, args.rounds + 1):
    boards, legal = map(np.stack, zip(*map(view, games), strict=True))
    policies, values = search(boards, legal, noise=0.25)
    for i, (game, writer) in enumerate(zip(games, writers, strict=True)):
        player, move = game.agent_selection, rng.choice(ACTIONS, p=policies[i])
        game.step(move)
        turns[i] += 1
        ends = game.terminations[player], turns[i] == MOST_MOVES
        fields = {"player": player, "value": values[i], "policy": policies[i].astype(np.float32)}
        writer.add(boards[i], move, game.rewards[player], view(game)[0], *ends, **fields)
        if any(ends):
            game.reset()
            turns[i] = 0
    loss = learn(replay.sample(args.batch))

    if played % 500 == 0 or played == args.rounds:
        print(f"{played:6,} updates  {time.monotonic() - start:4.0f} s  loss {loss:.3f}")
        if args.tests:
            first, second = loss_rate(0), loss_rate(1)
            print(f"  loses {first:.1%} as the first player and {second:.1%} as the second")
            if max(first, second) <= 0.04:
                break
print(buffer)
