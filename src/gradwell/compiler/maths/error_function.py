"""The error function, its complement and its inverse."""

from math import inf

from gradwell.compiler.language import Number, any_lane, fma, select, type_of
from gradwell.compiler.maths.exponential import EXP_TAIL, LN2, exp_of_sum, nearest_whole, power_of_two
from gradwell.compiler.maths.extended import exact_product
from gradwell.compiler.maths.floats import as_float, copysign, format_of
from gradwell.compiler.maths.logarithm import log
from gradwell.compiler.maths.polynomials import polynomial
from gradwell.compiler.maths.power import sqrt
from gradwell.compiler.types import float32, float64

# -log(erfc(x)) = x + x * P(x), from 0 to where erf rounds to 1
_ERFC_EXPONENT = {
    float32: (
        0.12837921,
        0.6366163,
        0.10281658,
        -0.019330105,
        0.00022060888,
        0.001238679,
        -0.00037551924,
        3.9835242e-05,
    )
}
_ERF_IS_ONE = 4.0

# erf(x) = x + x * P(x**2), for |x| <= 1/2 in float32 and 1 in float64
_ERF_NEAR_ZERO = {
    float32: (0.12837917, -0.3761261, 0.11282851, -0.02675826, 0.00471916),
    float64: (
        0.12837916709551256,
        -0.37612638903183343,
        0.11283791670936891,
        -0.02686617064193764,
        0.005223977596449456,
        -0.0008548325465606465,
        0.00012055279739095675,
        -1.4924447570537757e-05,
        1.6443883385749917e-06,
        -1.6181602958382278e-07,
        1.360488759615147e-08,
        -7.583013306701734e-10,
    ),
}

# erfc(x) = exp(-x**2) * (1 + P(t)) / (1 + 2 * x), where t = (x - 3) / (x + 3), from x = 1/2 to underflow
_ERFC_FACTOR = {
    float32: (
        0.2530081,
        -0.13562095,
        -0.047565218,
        0.12963589,
        -0.11922808,
        0.06842042,
        -0.023993447,
        0.0020304483,
        0.0021954284,
    ),
    float64: (
        0.2530080582697296,
        -0.13562110612458111,
        -0.04756229435343379,
        0.12964515870275004,
        -0.11927366341638374,
        0.06830802734453496,
        -0.023770514892118937,
        0.0025293918028857867,
        0.0018886900246756293,
        -0.0007798321039979322,
        -0.00010515735478647769,
        0.00012509808865201197,
        4.938465456860758e-06,
        -2.0094713703072703e-05,
        -7.001606287611486e-07,
        3.4555073583315685e-06,
        3.009974955968631e-07,
        -5.869052979349136e-07,
        -8.210919211900015e-08,
        7.237520262891174e-08,
        7.710740005312343e-09,
    ),
}
_ERFC_IS_ZERO = {float32: 10.5, float64: 27.5}

# erfinv(x) / x, with w = -log(1 - x**2): P(w - 2) up to w = 6.25, P(sqrt(w) - 3.25) up to w = 16, which is
# as far as float32 gets, and then P(sqrt(w) - 5).
_ERFINV_CENTRE = {
    float32: (
        1.3772153,
        0.24976808,
        -0.0019684292,
        -0.0016921442,
        0.00021617368,
        7.5326107e-06,
        -4.9292325e-06,
        3.4143747e-07,
        6.748456e-08,
        -1.4921481e-08,
        9.155711e-10,
    ),
    float64: (
        1.3772152115148184,
        0.2497680688707508,
        -0.001968143541779096,
        -0.001692148369770831,
        0.00021593778926730316,
        7.581550376246621e-06,
        -4.874470674737305e-06,
        3.169428797738749e-07,
        6.906212409931432e-08,
        -1.289603589503957e-08,
        -2.5631473027020935e-10,
        2.939100825936563e-10,
        -2.123902200659423e-11,
        -4.326347110094719e-12,
        8.459670953105139e-13,
        1.5782156076779198e-14,
        -1.962689899750988e-14,
        1.5215734367787407e-15,
        2.6335691790302945e-16,
        -5.937756523893945e-17,
        1.956048651140969e-18,
        7.432864077352622e-19,
        -1.2446393583152705e-19,
        8.737832508218182e-21,
        -2.5461361441169437e-22,
    ),
}
_ERFINV_TAIL = {
    float32: (
        3.0838857,
        1.0052589,
        0.0053698183,
        -0.0037453503,
        0.0024983932,
        -0.0017318403,
        0.00094362703,
        -0.00025405607,
    ),
    float64: (
        3.0838856104922208,
        1.0052589676941652,
        0.005370914553541691,
        -0.003751208508221926,
        0.002491442098209831,
        -0.0016882755352263972,
        0.0009532893434889634,
        -0.0003550378202161405,
        2.4031428740113145e-05,
        6.828718621609519e-05,
        -4.731981571489979e-05,
        1.246464789953724e-05,
        2.9281221555759608e-06,
        -3.984513316150808e-06,
        1.494666258887592e-06,
        -2.9760204635393883e-08,
        -2.6763137077418013e-07,
        1.3364421590492496e-07,
        -7.299966672642354e-10,
        -1.6124136262414393e-08,
    ),
}
_ERFINV_FAR_TAIL = {
    float64: (
        4.8499064014085835,
        1.0103004648645413,
        -0.000138719318318693,
        -0.00021503011945567366,
        7.599527676852911e-05,
        -1.9681776915742145e-05,
        4.526064422419941e-06,
        -9.929870161381798e-07,
        2.2899828169751192e-07,
        -6.770386849819543e-08,
        2.9160739590097972e-08,
        -1.4968305600899635e-08,
        7.601956708173622e-09,
        -3.785236752444369e-09,
        1.515254873761913e-09,
        -2.563971348886914e-10,
        -2.8788596849221017e-11,
    )
}


def _erf_near_zero(x: Number) -> Number:
    return fma(x, polynomial(x * x, _ERF_NEAR_ZERO), x)


def _erfc_of_large(size: Number) -> Number:
    size = min(size, _ERFC_IS_ZERO[type_of(size)])
    square, square_low = exact_product(size, size)
    bell = exp_of_sum(-square, -square_low)
    return fma(bell, polynomial((size - 3) / (size + 3), _ERFC_FACTOR), bell) / fma(size, 2.0, 1.0)


def erf(x: Number) -> Number:
    """Within 2.6 ulp in float32, 1.1 in float64."""
    x = as_float(x)
    if type_of(x) is float64:
        return select(abs(x) < 1, _erf_near_zero(x), copysign(1 - _erfc_of_large(abs(x)), x))
    # 1 - exp(-t). One polynomial serves the whole range: the nearer erf is to 1, the less it depends on `t`.
    size = min(abs(x), _ERF_IS_ONE)
    t = fma(size, polynomial(size, _ERFC_EXPONENT), size)
    n, exponent = nearest_whole(t, -1 / LN2, format_of(x).bias)
    r, scale = fma(n, -LN2, -t), power_of_two(exponent)
    return copysign(fma(fma(r * r, polynomial(r, EXP_TAIL), r), scale, scale - 1), x)


def erfc(x: Number) -> Number:
    """Within 3.7 ulp in float32, 2.7 in float64."""
    x = as_float(x)
    tail = _erfc_of_large(abs(x))
    return select(abs(x) < 0.5, 1 - _erf_near_zero(x), select(x < 0, 2 - tail, tail))


def erfinv(x: Number) -> Number:
    """The change of variable is from Giles, "Approximating the erfinv function".

    Within 2.7 ulp in float32, 3.5 in float64.
    """
    x = as_float(x)
    w = -log((1 - x) * (1 + x))
    ratio = polynomial(w - 2, _ERFINV_CENTRE)
    if any_lane(w > 6.25):
        root = sqrt(w)
        tail = polynomial(root - 3.25, _ERFINV_TAIL)
        if type_of(x) is float64:
            tail = select(w > 16, polynomial(root - 5, _ERFINV_FAR_TAIL), tail)
        ratio = select(w > 6.25, select(w == inf, inf, tail), ratio)
    return x * ratio
