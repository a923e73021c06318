"""Figure 4.2, Jack's car rental: from moving no cars, four improvements reach the best policy."""

import matplotlib.pyplot as plt

import markovkit as mk

rental = mk.examples.car_rental()
idle = mk.evaluate(rental, 0)
rounds = list(mk.iterates(rental, method="policy_iteration", warm_start=idle))
policies = [idle.policy, *(each.policy for each in rounds[:-1])]  # the last round changes nothing

figure, axes = plt.subplots(2, 3, figsize=(15, 9.5), layout="constrained")
for number, (policy, ax) in enumerate(zip(policies, axes.flat, strict=False)):
    mk.plot(policy, ax).set_title(f"Cars moved by policy {number}")
    print(f"Policy {number} earns {mk.evaluate(rental, policy).start.value:.2f}.")
mk.plot(mk.solve(rental), axes[-1, -1])
for ax in axes.flat:
    ax.invert_yaxis()
figure.savefig("car_rental.png", dpi=120)
