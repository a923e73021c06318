"""The numbers on which the default solver's choices turn. None can make a bound false.

They were fitted on the families of benchmarks/race.py, undiscounted.py, cyclic.py and goals.py.
Run those before and after changing one.
"""

# The routes of planning/discounted/auto.py
LARGE_MODEL = 1000  # states; smaller models are solved before more kernels would compile
# Work is counted in Jacobi sweeps of one policy. In entries swept: an entry of a backup, and the
# calls from Python for a sweep and for a round.
BACKUP_COST, SWEEP_OVERHEAD, ROUND_OVERHEAD = 3.5, 10_000, 1_000_000
# In backups: settling outwards, within and beyond so many transitions; and what sweeps would take.
SETTLING_COST, CACHED, LEAST_ROUNDS, LEVEL_COST = (20, 60), 500_000, 15, 2.5
# In backups, the work ahead for which a copy in a better order pays; its bytes for a transition.
RENUMBERING_COST, COPY_BYTES = 50, 60
RELAXING_COST = 4  # in backups; settling stops if it is not half done for what sweeps would take
DEPTH_COST, LONG_RUN = 0.5, 300  # times the square of a model's depth, if so much seems left to do
SHORTEST_ROUND, ROUND_SHARE = 20, 0.12  # sweeps that a policy may get; or this share of all work
WASTED_SHARE = 0.12  # of the sweeps' work, done and likely to come
SWEPT_SHARE = 0.12  # of the linear solves' work beyond that
HANDICAP = 1.3  # linear solves also evaluate early policies fully, so they must be this much faster
LONG_TRIAL, HOPELESS = 20_000, 2e6  # work done and forecast, past which sweeps leave the race
LEAST_GAIN = 0.7  # in the logarithm of the span, for a stalled linear solve to be kept
LEAST_PRICE, SOLVES_BYTES = 25, 600  # of a linear solve; for each state
# Gauss-Seidel value iteration works on a copy, which pays with few actions or after many rounds.
FEW_ACTIONS, MANY_ROUNDS, LARGEST_COPY = 12, 20, 100_000_000  # a state; rounds; transitions
# Rounds before slow propagation is looked for. Within a short horizon it may end by itself.
ROUNDS_IF_LONG_HORIZON, ROUNDS_IF_SHORT_HORIZON = 5, 10
# A policy is evaluated until the span shrinks by min(LOOSEST, SCALE * share switched ** POWER).
LOOSEST_EVALUATION, EVALUATION_SCALE, EVALUATION_POWER = 0.06, 0.5, 0.75
ROUNDS_BEFORE_BRIEF = 6  # of sweeps that evaluate fully, and do not halve the span
IDLE_ROUNDS = 9  # without a narrower span, after which evaluations get ever more exact

# planning/discounted/small.py takes models below these sizes, and gives up after so many
# transitions read, and so many backups more.
SMALL_STATES, SMALL_TRANSITIONS, SMALL_WORK, SMALL_ROUNDS = 500, 200_000, 3e6, 25

# The strategies of linalg/strategies.py. An iteration has stalled unless (so many steps) shrink
# the residual by (this factor).
GAUSS_SEIDEL_STALL, DOWNWIND_STALL, PATIENT_STALL = (6, 0.15), (8, 0.2), (12, 0.6)
DOMINANT_EDGE_STALL, K_CYCLE_STALL, W_CYCLE_STALL = (12, 0.3), (16, 0.3), (36, 0.5)
BLOCK_JACOBI_STALL, BICGSTAB_STALL = (11, 0.5), (40, 0.05)
# The work of a strategy, in Jacobi sweeps of short rows: once, for each policy, and for a step.
GAUSS_SEIDEL_COST, DOWNWIND_COST, LOW_FILL_COST = (0, 20, 14), (200, 30, 14), (0, 150, 10)
DOMINANT_EDGE_COST, BICGSTAB_COST = (0, 100, 25), (0, 30, 16)
AMG_COST, LU_COST = (0, 120, 60), (1500, 500, 50)
TRIAL_STEPS = 6  # that the price of a trial includes
FLOP_COST, LU_ROUNDS = 2.5, 8  # of an operation of LU, in entries swept; the policies that it takes
FEW_NEIGHBOURS = 4.5  # a state, as on a plane
# Effective horizons, 1 / (1 - discount). Within the second, sweeps beat all later strategies.
VERY_SHORT_HORIZON, SHORT_HORIZON, LONGEST_SWEPT_HORIZON = 50, 300, 1e5
HORIZONS_TO_SWEEP = 40  # after so many, nothing is left of an error but rounding
HUGE_MODEL, LEAN_DEPTH = 1_000_000, 3  # states; directions of GCR where memory sets the pace
# The shares of the choices that must have changed before the states are ordered anew.
STALE_ORDER, STALE_IF_STALLED = 0.3, 0.02
DOMINANT_EDGE, DOMINANT_MASS = 0.3, 0.75  # of what leaves a state; of all, that those must carry
# Operations that LU may take: a state for a line, an entry at low fill or on a plane, in all.
LINE_FLOPS, LOW_FILL_FLOPS, PLANAR_FLOPS, MOST_FLOPS = 12, 60, 1500, 1e11
# Rows are swept in separate blocks, each MARGIN times as long as value travels, from so many rows.
BLOCKS_FROM, SHORTEST_BLOCK, BLOCK_MARGIN, STEPS_TO_A_BLOCK = 10_000, 40_000, 4, 8

# The methods of planning/undiscounted/ssp.py
SCC_SWEEPS, SCC_WORK = 200.0, 2e4  # a component may take these sweeps, and more for this work
SCC_SWEEPS_AFTER_FAILURE = 60.0
SMALL_SCC, LARGE_SCC = 200, 2000  # states; smaller ones are taken together, larger ones only once
LOW_FILL_FIRST = 200_000  # transitions; below, trying LU costs less than seeing sweeps fail
LINE_WIDTH = 10  # states in a level of a breadth-first search, up to which it does at any size
# Free steps pay a share of the mean rise; sweeps a round; rounds in which that must fall tenfold.
TOLL_SHARE, TOLL_ROUND, TOLL_PATIENCE = 0.005, 32, 45
# Later, steps pay the last change over HORIZON, and the residual's norm must be RESIDUAL tolls.
TOLL_HORIZON, TOLL_RESIDUAL = 1e5, 10.0

# planning/undiscounted/relative_value_iteration.py
RVI_LAG = 0.2  # the share of each change that is held back
RVI_ROUND = 20  # sweeps between backups at most, or a quarter of those so far
GRAPH_COST, GRAPH_COST_OF_AN_ACTION = 600, 60  # in sweeps of one policy, for the route by the graph
RVI_TRIAL_SHARE, RVI_LONGEST_TRIAL = 0.1, 20_000  # of the sweeps worth making, before a forecast

# planning/timed/within.py
SQUARING_COST, LARGEST_SQUARED = 2, 1000  # of a product of two entries, in transitions read; states
MOST_TICK_WORK = 5e11  # transitions; beyond it, ticks go on only a while, in case the values settle
LEAST_EXPANDED, HIGHEST_DEGREE = 1e7, 1e7  # transitions that the sure way would read; products
EXPANSION_SHARE = 0.5  # of that work, which an expansion in polynomials may take
SETTLING_SHARE = 0.25  # of an expansion's work, which ticks get first whatever their forecast
