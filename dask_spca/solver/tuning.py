"""How hard the solver works. No value here makes an answer invalid, only better or slower.

Work is counted in entries read from memory. A pair such as `STARTS` is the fewest and the most to
make; between them the number is its `_RATE` over the square root of one step's work.
"""

from typing import NamedTuple


class Pace(NamedTuple):
    """An ascent's momentum, and what a success and a failure multiply its stride by."""

    momentum: float
    growth: float
    cut: float


# Operators
SMALL = 200  # up to this many features, a plain matrix is faster than any structure
DENSE_COPY, FACTORED_COPY = 600, 1500  # the largest submatrices that soon repay their forming
CACHED = 1 << 17  # entries of a temporary that stays in cache
PANEL = 1 << 22  # entries that one thread multiplies by at a time
BLAS_SPEEDUP = 16  # a batched dense product shares each read among about this many vectors
SELECTION_WORK = 15  # choosing a vector's largest entries costs as much as this many reads of it
MAX_BASIS, MAX_BASIS_ENTRIES = 320, 1 << 24  # Lanczos restarts here, to bound its memory
LANCZOS_WIDTH = 16  # a narrower block needs fewer products, but shares each read less
MAX_GRAM = 400  # up to this rank, a factor's Gram matrix gives eigenvalues sooner than Lanczos

# Starts
WARM_EFFORT = 0.15  # a warm start is usually the winner, so it needs few rivals
LATER_EFFORT = 0.5  # the first component matters most, and refinement corrects the others
START_RATE, STARTS = 16000, (2, 128)  # keeps the race about as long as the rest of a search
SCAN_WORK, SCAN_HITS = (1e6, 7e7), 10  # work allowing, a scan meets any support about ten times
DIRECTIONS, DIRECTION_STEPS = 8, 3  # rough eigenvectors are enough to start from
AGE, WAVE_AGE = 6, 12  # the components after which directions are found anew
FEW_FEATURES, RANDOM_STARTS = 32, 16  # so few columns are too few starts, so random ones join
SAME_START, SAME_SCORE, SAME_SOLUTION = 0.95, 0.9, 0.97  # closer ones end at the same optimum

# One component
OVERSHOOT = 0.8  # the share of a feature's pull on itself to remove; all of it would oscillate
MAX_SWAP_SIZE = 40  # with more non-zeros, one swap gains too little to pay for its refit
SWAP_RATE, SWAP_FINALISTS = 60, (2, 24)  # over the non-zeros, since small supports are cheap
ENTRANTS, LEAVERS = 40, 6  # good swaps are between the strongest outsiders and weakest members
NEARBY = 2  # a penalised step clings to its count, so counts this near are searched too
ROUGH_TOL, ROUGH_EFFORT = 1e-6, 0.25  # enough to settle a support, where a refit or a pass follows

# Many components
MANY, WAVE_SIZE = 24, 10  # components and non-zeros from which a search for each gains nothing
SEARCHED_ALONE = 3  # the first components decide most, so each still gets its own search
MANY_EFFORT = 0.3  # a restart moves every component, and among many some always lose
WAVE_ALIKE = 0.8  # of two finalists this close, a wave can take only one
WAVE_STARTS, FEATURES_A_START = (48, 160), 80  # more features hold more rival patterns
WAVE_STEPS, WAVE_FINALISTS = 6, 16  # more of either gains under 0.05%
WAVE_KEPT = 0.93  # a finalist that has lost more to earlier components has a better form
WAVE_RANGE = 0.7  # one this far below its race's winner may have rivals that the race dropped
WAVE_CARRIED = 0.3  # one that keeps this much is still a good start
LEAST_CURVATURE = 0.1  # damps the steps of features that hold most of a score
MAX_ROUGH = 4096  # features; beyond this, waves read too little of a float32 copy to repay it
FLOAT32_TOL = 3e-7  # smaller gains on that copy are rounding
ROUGH_RANGE = 1e-3  # float32 resolves components down to this share of the largest variance

# Components together
BRISK = Pace(momentum=0.6, growth=1.15, cut=0.5)  # more momentum overshoots as a support changes
STEADY = Pace(momentum=0.85, growth=1.03, cut=0.7)  # a failed step loses a long climb its momentum
LONG_CLIMB = 400  # non-zeros in all; with more, an ascent takes hundreds of steps
SHORTEST_STRIDE = 1e-4
RESTART_RATE, RESTARTS = 5000, (0, 32)  # a large problem gains too little from any
OVERLONG_STRIDES, MIXING = (3.0, 8.0, 1.8, 20.0), 0.75  # far enough to leave a local optimum
HEAT_STEPS, FINALISTS = 4, 5  # a few steps show which restarts are promising
MARGIN = 1e-5  # a restart must win by this much, so that rounding cannot choose the winner
RUGGED = 1e-3  # a restart that wins by this much shows many optima, so the race is run again
WORTH_A_ROUND, MAX_ROUNDS = 2e-4, 4  # after such a gain, other features may deserve the pool
REPEAT_EFFORT = 0.1  # a round that only follows the pool needs few restarts
RECOMBINED_RATE, RECOMBINED = 2500, (2, 4)  # each is refined, so each costs a restart
RUNNERS_UP, MAX_PARTS = 16, 120  # recombining costs the square of the number of parts
HANDICAP = 0.04  # refinement seldom makes up a greater shortfall

# Reconstruction
LEAST_RIDGE = 1e-10  # of a feature's variance; keeps a basis of near-duplicates well conditioned
NEGLIGIBLE = 1e-6  # a feature that adds less of a target's variance is not worth its place
REGROWN = 4  # an exchange replaces at most one member in this many
SWEEP_TOL = 3e-4  # each sweep costs a search, and gains about half of what the last did
SPARE_TARGETS, TARGET_STEPS = 6, 4  # directions beyond the components, and steps to find them
TARGET_RATE, TARGETS = 600, (1, 16)  # a large support leaves room for few starts that differ
SHORTLIST = 48  # the features that are tried alone
RANDOM_SUPPORTS = 24  # among few features
HEAT_EXCHANGES = 2  # the sweeps go on from there
EXACT_SWAP_SIZE, EXACT_ENTRANTS = 5, 16  # each such swap is an eigenproblem

# Panels
PANEL_RATE, PANEL_STARTS = 2000, (1, 12)  # over the panel's features and components

# A component's own size
SIZE_RATIO = 4  # between the sizes of starts
EDGE = 0.5  # with more weaker members than this for each strong one, a pattern has no edge
NEAR_EDGE = 0.7  # nor has it if many features come this near to standing out from the noise
SIZE_TOL = 1e-4  # the criterion is flat near its best size

# Bounds
PROVED = 5e-7  # a gap this small is closed
BOUND_WORK, STEP_OVERHEAD = 1.5e8, 1e4  # for one component; and what any step costs
ROOT_STEPS, NODE_STEPS = (6, 40), 3  # a node starts from its parent's weights
NEIGHBOURS, SPARE_NEIGHBOURS = 3, 24  # the entries kept of each row: per non-zero, and besides
MAX_NEIGHBOURS = 1 << 21  # of all rows; beyond it, each step finds them anew
LEAST_WEIGHT = 1e-100  # every weight must be positive
DENSE_BOUND = 10  # with more features per non-zero, the dense eigenvalue is far too large

# The low-rank model
MAX_PASSES = 12  # a model that is still changing by now has no low-rank structure to find
SETTLED = 1e-4  # a pass is not worth a smaller relative gain
SETTLED_MANY = 3e-4  # among many components some can always gain, and passes cost more
SETTLED_PREDICTING = 3e-3  # the model promises too much of features whose noise it has not seen
STILL_UNKNOWN = 0.02  # the share of a feature's variance that the scores are taken to miss
SETTLED_FREE, SETTLED_SIZE = 5e-3, 2e-2  # looser where the count is free, as variance follows it
FIRST_POOL, FIRST_EFFORT = 20_000, 2  # the first search is wide, since later ones stay near it
SPARE_RANK = 19  # directions beyond the components, where only eigenvalues are asked of them
MAX_REPOOLS = 8  # a pool stops moving well before this
SMALL_WORKING_SET = 1000  # a pass takes hardly longer for this many than for none
CEILING_SAMPLE, CEILING_EFFORT = 30_000, 0.2  # a non-negative ceiling only has to be near
