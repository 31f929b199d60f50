"""Which module of this package holds each operator's kernel. A program imports only those that it uses."""

_OPERATORS_IN = {
    "activations": (
        "Relu Clip Sigmoid Gelu Swish SwiGLU GeGLU Softplus Softsign Mish HardSigmoid HardSwish LeakyRelu "
        "PRelu Elu Celu Selu ThresholdedRelu Shrink"
    ),
    "attention": "Attention kernelbay.CacheAppend RotaryEmbedding",
    "casts": "Cast CastLike BitCast",
    "convolution": "Conv ConvTranspose Col2Im",
    "elementwise": (
        "Add Sub Mul Min Max Sum Mean Div Mod Pow Abs Neg Sign Floor Ceil Round Reciprocal Sqrt Exp Expm1 "
        "Log Log1p Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Equal Less LessOrEqual "
        "Greater GreaterOrEqual IsNaN IsInf Not And Or Xor BitwiseNot BitwiseAnd BitwiseOr BitwiseXor "
        "BitShift Where"
    ),
    "encoders": (
        "ai.onnx.ml.LabelEncoder ai.onnx.ml.CategoryMapper ai.onnx.ml.OneHotEncoder com.microsoft.MurmurHash3"
    ),
    "generators": "ConstantOfShape Range EyeLike",
    "gguf": "DequantizePacked",
    "indexing": (
        "Gather GatherElements GatherND ScatterElements ScatterND TensorScatter ReverseSequence OneHot"
    ),
    "linear_models": (
        "ai.onnx.ml.LinearRegressor ai.onnx.ml.LinearClassifier ai.onnx.ml.SVMRegressor "
        "ai.onnx.ml.SVMClassifier"
    ),
    "losses": "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss",
    "movement": (
        "Transpose Concat Split Slice Expand Tile Pad CenterCropPad Trilu DepthToSpace SpaceToDepth"
    ),
    "ngrams": "TfIdfVectorizer kernelbay.CountTokens",
    "normalization": (
        "LayerNormalization RMSNormalization BatchNormalization GroupNormalization InstanceNormalization "
        "LpNormalization MeanVarianceNormalization LRN"
    ),
    "optimizers": (
        "ai.onnx.preview.training.Adagrad ai.onnx.preview.training.Adam ai.onnx.preview.training.Momentum"
    ),
    "packed": "com.microsoft.MatMulNBits com.microsoft.GatherBlockQuantized",
    "pictures": "ImageDecoder",
    "pooling": "MaxPool AveragePool LpPool GlobalAveragePool GlobalMaxPool GlobalLpPool MaxUnpool",
    "preprocessing": "ai.onnx.ml.Scaler ai.onnx.ml.Normalizer com.microsoft.CDist",
    "products": "MatMul Gemm GroupedMatMul Einsum Det",
    "quantization": (
        "QuantizeLinear DequantizeLinear DynamicQuantizeLinear MatMulInteger QLinearMatMul ConvInteger "
        "QLinearConv"
    ),
    "random": ("RandomNormal RandomUniform RandomNormalLike RandomUniformLike Bernoulli Multinomial Dropout"),
    "recurrent": "RNN GRU LSTM",
    "reductions": (
        "ReduceSum ReduceMean ReduceProd ReduceMax ReduceMin ReduceSumSquare ReduceL1 ReduceL2 "
        "ReduceLogSum ReduceLogSumExp ArgMax ArgMin CumSum CumProd LogCumSumExp TopK"
    ),
    "regions": "DeformConv MaxRoiPool",
    "reshaping": "Identity Reshape Flatten Squeeze Unsqueeze Shape Size",
    "resize": "Resize",
    "sampling": "GridSample AffineGrid RoiAlign NonMaxSuppression",
    "selection": "NonZero Compress Unique",
    "signal": "DFT STFT HannWindow HammingWindow BlackmanWindow MelWeightMatrix",
    "softmax": "Softmax LogSoftmax Hardmax",
    "text": "StringConcat StringSplit StringNormalizer RegexFullMatch com.microsoft.Tokenizer",
    "trees": "ai.onnx.ml.TreeEnsemble ai.onnx.ml.TreeEnsembleRegressor ai.onnx.ml.TreeEnsembleClassifier",
}

FAMILY_OF = {op: family for family, ops in _OPERATORS_IN.items() for op in ops.split()}
"""The name of the module, by the operator's name after its domain."""
