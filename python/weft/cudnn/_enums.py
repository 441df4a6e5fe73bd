"""The frontend's enums, with the numbers of cudnn_frontend/enums.h. A test keeps the two in step."""

from enum import IntEnum


class data_type(IntEnum):
    NOT_SET = 0
    HALF = 1
    BFLOAT16 = 2
    FLOAT = 3
    DOUBLE = 4
    FAST_FLOAT_FOR_FP8 = 5
    COMPLEX_FP32 = 6
    COMPLEX_FP64 = 7
    FP8_E4M3 = 8
    FP8_E5M2 = 9
    FP8_E8M0 = 10
    FP4_E2M1 = 11
    INT4 = 12
    INT8 = 13
    UINT8 = 14
    INT32 = 15
    INT64 = 16
    INT8x4 = 17
    UINT8x4 = 18
    INT8x32 = 19
    BOOLEAN = 20
    BYTE_BOOLEAN = 21


class attention_implementation(IntEnum):
    AUTO = 0
    COMPOSITE = 1
    UNIFIED = 2


class behavior_note(IntEnum):
    NOT_SET = 0
    RUNTIME_COMPILATION = 1
    SUPPORTS_CUDA_GRAPH_NATIVE_API = 2
    CUBLASLT_DEPENDENCY = 3
    REQUIRES_FILTER_INT8x32_REORDER = 4
    REQUIRES_BIAS_INT8x32_REORDER = 5


class build_plan_policy(IntEnum):
    HEURISTICS_CHOICE = 0
    ALL = 1


class convolution_mode(IntEnum):
    NOT_SET = 0
    CROSS_CORRELATION = 1
    CONVOLUTION = 2


class diagonal_alignment(IntEnum):
    TOP_LEFT = 0
    BOTTOM_RIGHT = 1


class heur_mode(IntEnum):
    A = 0
    B = 1
    FALLBACK = 2
    OPENSOURCE = 3


class knob_type(IntEnum):
    NOT_SET = 0
    ARRAY_SIZE_PER_THREAD = 1
    BLOCK_SIZE = 2
    CTA_COUNT = 3
    EDGE = 4
    IDX_MODE = 5
    KERNEL_CFG = 6
    LOAD_SIZE = 7
    MULTIPLY = 8
    OCCUPANCY = 9
    REDUCTION_MODE = 10
    SPECFILT = 11
    SPLIT_COLS = 12
    SPLIT_K_BUF = 13
    SPLIT_K_SLC = 14
    SPLIT_P_SLC = 15
    STAGES = 16
    STREAM_K = 17
    SWIZZLE = 18
    TILEK = 19
    TILE_CGA_M = 20
    TILE_CGA_N = 21
    TILE_COLS = 22
    TILE_M = 23
    TILE_N = 24
    TILE_ROWS = 25
    TILE_SIZE = 26
    WARP_SPEC_CFG = 27
    WORKSPACE = 28


class moe_grouped_matmul_mode(IntEnum):
    NOT_SET = 0
    NONE = 1
    GATHER = 2
    SCATTER = 3


class norm_forward_phase(IntEnum):
    NOT_SET = 0
    INFERENCE = 1
    TRAINING = 2


class numerical_note(IntEnum):
    NOT_SET = 0
    TENSOR_CORE = 1
    NONDETERMINISTIC = 2
    DOWN_CONVERT_INPUTS = 3
    REDUCED_PRECISION_REDUCTION = 4
    STRICT_NAN_PROP = 5
    FFT = 6
    WINOGRAD = 7
    WINOGRAD_TILE_4x4 = 8
    WINOGRAD_TILE_6x6 = 9
    WINOGRAD_TILE_13x13 = 10


class pointwise_mode(IntEnum):
    NOT_SET = 0
    IDENTITY = 1
    ADD = 2
    ADD_SQUARE = 3
    SUB = 4
    MUL = 5
    DIV = 6
    MOD = 7
    MAX = 8
    MIN = 9
    ABS = 10
    NEG = 11
    CEIL = 12
    FLOOR = 13
    POW = 14
    EXP = 15
    LOG = 16
    SQRT = 17
    RSQRT = 18
    RECIPROCAL = 19
    SIN = 20
    COS = 21
    TAN = 22
    ERF = 23
    CMP_EQ = 24
    CMP_NEQ = 25
    CMP_GT = 26
    CMP_GE = 27
    CMP_LT = 28
    CMP_LE = 29
    LOGICAL_AND = 30
    LOGICAL_OR = 31
    LOGICAL_NOT = 32
    GEN_INDEX = 33
    BINARY_SELECT = 34
    RELU_FWD = 35
    TANH_FWD = 36
    SIGMOID_FWD = 37
    ELU_FWD = 38
    GELU_FWD = 39
    GELU_APPROX_TANH_FWD = 40
    SOFTPLUS_FWD = 41
    SWISH_FWD = 42
    RELU_BWD = 43
    TANH_BWD = 44
    SIGMOID_BWD = 45
    ELU_BWD = 46
    GELU_BWD = 47
    GELU_APPROX_TANH_BWD = 48
    SOFTPLUS_BWD = 49
    SWISH_BWD = 50


class reduction_mode(IntEnum):
    NOT_SET = 0
    ADD = 1
    AVG = 2
    MUL = 3
    MIN = 4
    MAX = 5
    AMAX = 6
    NORM1 = 7
    NORM2 = 8
    MUL_NO_ZEROS = 9


class reshape_mode(IntEnum):
    NOT_SET = 0
    VIEW_ONLY = 1
    LOGICAL = 2


class tensor_reordering(IntEnum):
    NONE = 0
    F8_128x4 = 1
    INT8x32 = 2
    F16x16 = 3


class scalar_type(IntEnum):
    RUNTIME_PARAM = 0
    COMPILE_TIME_CONST = 1
