"""The default adapter's tuned constants. Judge a change on the design part of benchmarks/shift.py."""

# Diagnose: below the first displacement, the move of a batch's mean is put down to a new class mix. Above the
# second, it is put down to damage.
DAMAGE = (0.1, 0.2)
# The displacement must also be this share of the mean's whole move: the first to count, the second to count in full.
UNEXPLAINED = (0.3, 0.55)
# Logits hide most of a displacement, so less of it is asked for there.
UNEXPLAINED_IN_LOGITS = (0.1, 0.25)
# No new region explains a displacement this large, whatever its share.
FAR = (0.45, 0.7)
# A few images may be sure by chance. With this many, half of the inflation of their logits is taken back.
HALF_BELIEVED = 10
# Images that are less sure than all but this share of the calibration's are left out of the displacement.
UNSURE_SHARE = 0.2

# Forecast: an opinion is flattened by the share of its confidence that is left, to a power. That is lower with
# many classes, where flattening moves more probability. Between these counts of classes it is interpolated.
CLASS_COUNTS = (10, 1000)
CONFIDENCE_POWERS = (1.75, 0.35)
# Beside a witness, the model's opinion is flattened by the share of their agreement that is left, to this power.
AGREEMENT_POWER = 2.0
# The two err together less often under a shift than on the calibration images, so their sum counts for more.
SHARPENING = 1.3
# The penalty of the witness's ridge regression, on embeddings of length 1.
RIDGE = 0.3
# The witness starts to count at the first of these shares of the model's accuracy, and counts in full at the second.
EARNED = (0.5, 0.8)

# Widen: a class's own threshold moves in full if the class has this much of its usual share of the images.
PRESENT = 0.5

# The standard error of the estimated accuracy, for each point that it has fallen: with a witness, and without.
ERROR_WITH_WITNESS = 0.12
ERROR_ALONE = 0.28
# And the least that it has once a shift is found.
LEAST_WITH_WITNESS = 0.025
LEAST_ALONE = 0.045

# Verdict: a shift is slight if the accuracy falls by less than this, and if it is mostly a new class mix.
SLIGHT_FALL = 0.05
# With less than this share of the accuracy above chance left, the forecast cannot be relied on.
SEVERE = 0.15
# Without embeddings, a new mix of predicted classes gets a warning if this share of the images changed class.
LARGE_NEW_MIX = 0.5
