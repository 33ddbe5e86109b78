"""Proximal policy optimisation, for walkers that have to stay near the origin."""

import numpy as np
import torch
import torch.nn as nn
import torch.optim as optim
from torch.distributions import Categorical

WALKERS, HORIZON, DISCOUNT, SMOOTHING, CLIP = 4, 8, 0.95, 0.9, 0.1


class Walkers:
    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.state = self.rng.uniform(-0.5, 0.5, (WALKERS, 2))

    def step(self, actions):
        self.state[:, 1] += 0.2 * (actions - 1)
        self.state[:, 0] += 0.5 * self.state[:, 1]
        rewards, done = 1 - np.abs(self.state[:, 0]), np.abs(self.state[:, 0]) > 1
        self.state[done] = self.rng.uniform(-0.5, 0.5, (done.sum(), 2))
        return self.state.copy(), rewards, done


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, 16), nn.Tanh())
        self.actor, self.critic = nn.Linear(16, 3), nn.Linear(16, 1)
        nn.init.constant_(self.actor.bias, 0.0)

    def forward(self, states):
        hidden = self.body(states)
        return Categorical(logits=self.actor(hidden)), self.critic(hidden).squeeze(-1)


world, agent = Walkers(), Agent()
optimizer = optim.RMSprop(agent.parameters(), lr=3e-3, eps=1e-5)
state = torch.Tensor(world.state)

for update in range(2):
    states = torch.zeros(HORIZON, WALKERS, 2)
    actions, log_probs, rewards, ends, values = (torch.zeros(HORIZON, WALKERS) for _ in range(5))
    with torch.no_grad():
        for t in range(HORIZON):
            policy, values[t] = agent(state)
            action = policy.sample()
            states[t], actions[t], log_probs[t] = state, action, policy.log_prob(action)
            observation, reward, done = world.step(action.cpu().numpy())
            rewards[t], ends[t] = torch.tensor(reward), torch.from_numpy(done)
            state = torch.as_tensor(observation, dtype=torch.float32)
        advantages, running, following = torch.zeros_like(rewards), 0, agent(state)[1]
        for t in reversed(range(HORIZON)):
            surprise = rewards[t] + DISCOUNT * following * (1 - ends[t]) - values[t]
            advantages[t] = running = surprise + DISCOUNT * SMOOTHING * (1 - ends[t]) * running
            following = values[t]
    returns = (advantages + values).view(-1)
    advantages = ((advantages - advantages.mean()) / (advantages.std() + 1e-8)).view(-1)

    for _ in range(2):
        for batch in torch.randperm(HORIZON * WALKERS).split(16):
            policy, value = agent(states.flatten(0, 1)[batch])
            ratio = (policy.log_prob(actions.view(-1).long()[batch]) - log_probs.view(-1)[batch]).exp()
            gain = torch.min(ratio * advantages[batch], ratio.clamp(1 - CLIP, 1 + CLIP) * advantages[batch])
            value_loss = nn.functional.smooth_l1_loss(value, returns[batch])
            loss = 0.5 * value_loss - gain.mean() - 0.01 * policy.entropy().mean()
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
            optimizer.step()
            print(f"{update}: loss {loss.item():.4f}, reward {rewards.mean().item():.3f}")
