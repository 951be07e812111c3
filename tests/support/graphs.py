"""The graphs and the users' code among the cases. Each is Keras code: `k` is keras or dualfit."""


def sequence_layers(k):
    L = k.layers
    return [
        L.Rescaling(0.5, 0.25),
        L.Dense(4, "tanh"),
        L.BatchNormalization(momentum=0.5),
        L.Activation("tanh"),
        L.Permute((2, 1)),
        L.LayerNormalization(),
        L.Reshape((-1, 6)),
        L.Dense(3),
        L.LayerNormalization(axis=(1, 2)),
        L.Flatten(),
        L.Dense(2),
    ]


def channel_layers(k):
    L = k.layers
    return [L.Dense(4, "tanh"), L.BatchNormalization(axis=1, momentum=0.5), L.Flatten(), L.Dense(2)]


def own_functions(k):
    def snake(x):
        return x + k.ops.square(k.ops.sin(x))

    class Quartic(k.regularizers.Regularizer):
        def __call__(self, x):
            return k.ops.sum(x**4) / 64

    return [
        k.layers.Dense(6, snake, kernel_regularizer=Quartic()),
        k.layers.Lambda(lambda x: x[:, ::2] * k.ops.tanh(x[:, 1::2])),
        k.layers.Dense(2, k.layers.LeakyReLU(0.5), bias_regularizer=lambda b: k.ops.sum(b * b) / 8),
    ]


def pinball(k):
    class Pinball(k.losses.Loss):
        def __init__(self, quantile):
            super().__init__(name="pinball")
            self.quantile = quantile

        def call(self, y_true, y_pred):
            error = y_true - y_pred
            return k.ops.mean(k.ops.maximum(self.quantile * error, (self.quantile - 1) * error), -1)

    return Pinball(0.75)


def spread_loss(k):
    def spread(y_true, y_pred):
        return k.ops.var(y_true - y_pred) - 3

    return spread


def own_metrics(k):
    def bias(y_true, y_pred):
        return k.ops.mean(y_pred - y_true, axis=-1)

    class Worst(k.metrics.Metric):
        def __init__(self):
            super().__init__(name="worst")
            self.worst = self.add_weight(shape=(), initializer="zeros", name="worst")

        def update_state(self, y_true, y_pred, sample_weight=None):
            self.worst.assign(k.ops.maximum(self.worst, k.ops.max(k.ops.abs(y_true - y_pred))))

        def result(self):
            return self.worst

    return [bias, Worst()]


def merges(k, **settings):
    L, x = k.layers, k.layers.InputLayer(shape=(4,)).output
    a, b, c = (L.Dense(4, "tanh")(x) for _ in range(3))
    pairs = L.Reshape((2, 2))
    parts = [
        L.Add()([a, b, c]),
        L.subtract([a, b]),
        L.Multiply()([b, c]),
        L.Average()([a, b, c]),
        L.Maximum()([a, c]),
        L.Minimum()([b, c]),
        L.Dot(1)([a, b]),
        L.Flatten()(L.Dot((1, 2))([pairs(a), pairs(c)])),
    ]
    return k.Model(x, L.Dense(2)(L.Concatenate()(parts)), **settings)


def operators(k, **settings):
    x = k.Input((4,))
    h = k.layers.Dense(6, "tanh")(x)
    gated = k.ops.where(h[:, :3] > 0.125, h[:, 3:], -h[:, :3] / 2) + 1
    joined = k.ops.concatenate([gated**2, x[:, 1:2] * h[:, -1:]], axis=-1)
    return k.Model(x, k.layers.Dense(2)(joined), **settings)


def siamese(k, **settings):
    L = k.layers
    tower = k.Sequential([L.Dense(5, "tanh"), L.BatchNormalization(momentum=0.5), L.Dense(3)])
    code = k.Input((3,))
    head = k.Model(code, L.Dense(2)(L.Dense(4, "tanh")(code)))
    left, right = k.Input((4,)), k.Input((4,))
    return k.Model([left, right], head(tower(left) * tower(right)), **settings)


def gate(k):
    class Gate(k.layers.Layer):
        def build(self, input_shape):
            self.scale = self.add_weight(shape=input_shape[-1:], initializer="ones", name="scale")
            self.opening = k.layers.Dense(input_shape[-1], "sigmoid")

        def call(self, inputs):
            return inputs * self.scale * self.opening(inputs)

    return Gate()


def subclassed(k, **settings):
    class Residual(k.Model):
        def __init__(self, **settings):
            super().__init__(**settings)
            self.first = k.layers.Dense(5)
            self.blocks = [gate(k), k.layers.Dense(5, "tanh")]
            self.dropout = k.layers.Dropout(0.25)
            self.last = k.layers.Dense(2)
            self.level = self.add_weight(shape=(), initializer="zeros", trainable=False)

        def call(self, inputs, training=False):
            x = self.first(inputs)
            for block in self.blocks:
                x = x + block(x)
            if training:
                self.level.assign(self.level / 2 + k.ops.mean(inputs) / 2)
            self.add_loss(k.ops.mean(k.ops.square(x)) / 16)
            return self.last(self.dropout(x, training=training)) + self.level

    model = Residual(**settings)
    model(k.Input((4,)))
    return model


def sampling(k, **settings):
    class Sampling(k.layers.Layer):
        def call(self, inputs, training=False):
            mean, log_variance = inputs
            self.add_loss(k.ops.mean(k.ops.square(mean) + k.ops.exp(log_variance) - log_variance))
            if not training:
                return mean
            return mean + k.ops.exp(log_variance / 2) * k.random.normal(k.ops.shape(mean))

    x = k.Input((4,))
    z = Sampling()([k.layers.Dense(3)(x), k.layers.Dense(3)(x)])
    return k.Model(x, k.layers.Dense(2)(z), **settings)


def two_heads(k, **settings):
    x = k.Input((4,))
    h = k.layers.Dense(6, "tanh")(x)
    heads = [k.layers.Dense(2, name="value")(h), k.layers.Dense(2, "softmax", name="kind")(h)]
    return k.Model(x, heads, **settings)


def everything(k, **settings):
    """Two inputs, an Embedding, a shared layer, a skip connection, a user's layer, two outputs."""
    L = k.layers
    size, shop = k.Input((4,), name="size"), k.Input((2,), dtype="int32", name="shop")
    shared = L.Dense(4, "tanh")
    vectors = L.Flatten()(L.Embedding(7, 2)(shop))
    joined = L.concatenate([shared(size), shared(vectors)])
    h = L.add([joined, gate(k)(joined)])
    outputs = {"price": L.Dense(2, name="price")(h), "sold": L.Dense(1, "sigmoid", name="sold")(h)}
    return k.Model({"size": size, "shop": shop}, outputs, **settings)


def signal_layers(k):
    L, penalty = k.layers, k.regularizers.L2(2**-6)
    return [
        L.Conv1D(4, 3, padding="causal", dilation_rate=2, activation="tanh"),
        L.ZeroPadding1D((1, 2)),
        L.DepthwiseConv1D(2, depth_multiplier=2, depthwise_regularizer=penalty),
        L.MaxPooling1D(3, 2, "same"),
        L.SeparableConv1D(3, 2, 2, "same", activation="tanh", pointwise_regularizer=penalty),
        L.UpSampling1D(),
        L.Conv1DTranspose(2, 3, 2, "same"),
        L.Cropping1D((2, 1)),
        L.AveragePooling1D(2),
        L.Flatten(),
        L.Dense(2),
    ]


def image_layers(k):
    L = k.layers
    return [
        L.Conv2D(4, (3, 2), 2, "same", kernel_regularizer=k.regularizers.L2(2**-6)),
        L.BatchNormalization(),
        L.ReLU(),
        L.Conv2DTranspose(3, 3, 2, "same", activation="tanh"),
        L.MaxPooling2D(),
        L.ZeroPadding2D(((1, 0), (0, 1))),
        L.DepthwiseConv2D(2, padding="same", activation="tanh"),
        L.UpSampling2D((1, 2)),
        L.SeparableConv2D(2, 2, depth_multiplier=2, use_bias=False),
        L.Cropping2D(((0, 1), (1, 0))),
        L.AveragePooling2D(2, padding="same"),
        L.Flatten(),
        L.Dense(2),
    ]


def volume_layers(k):
    L = k.layers
    return [
        L.ZeroPadding3D((1, 0, 0)),
        L.Conv3D(2, 2, activation="tanh"),
        L.UpSampling3D((1, 1, 2)),
        L.Conv3DTranspose(2, 2, (2, 1, 1)),
        L.Cropping3D(),
        L.Flatten(),
        L.Dense(2),
    ]


def global_pooling(k, **settings):
    L = k.layers
    start = k.Input((12,))
    x, pooled = L.Dense(12, "tanh")(start), []
    for rank, shape in enumerate([(6, 2), (2, 3, 2), (2, 1, 3, 2)], 1):
        for kind in ("Max", "Average"):
            pooled.append(getattr(L, f"Global{kind}Pooling{rank}D")()(L.Reshape(shape)(x)))
    return k.Model(start, L.Dense(2)(L.Concatenate()(pooled)), **settings)


def other_activations(k, **settings):
    names = "celu exponential hard_shrink hard_sigmoid hard_swish hard_tanh log_sigmoid mish"
    names += (
        " relu6 soft_shrink softsign sparse_plus sparse_sigmoid sparsemax squareplus tanh_shrink"
    )
    L, start = k.layers, k.Input((4,))
    x = L.Dense(4, bias_initializer=k.initializers.Constant(0.25))(start)
    parts = [L.Activation(name)(x) for name in names.split()]
    parts.append(L.Lambda(k.activations.glu)(x))  # Keras's Activation cannot change a shape
    parts.append(L.Activation(lambda x: k.activations.threshold(x, 0.5, -1.0))(x))
    return k.Model(start, L.Dense(2)(L.Concatenate()(parts)), **settings)


def other_layers(k):
    L = k.layers
    return [
        L.Dense(4),
        L.PReLU(k.initializers.Constant(0.25), k.regularizers.L2(2**-5), shared_axes=[1]),
        L.GroupNormalization(2),
        L.PReLU(),
        L.GroupNormalization(-1, axis=1, center=False),
        L.Flatten(),
        L.Dense(2),
    ]


def other_noise(k):
    L = k.layers
    return [
        L.GaussianNoise(0.25),
        L.Dense(4, "tanh"),
        L.Dropout(0.25, (None, 3, 1)),
        L.SpatialDropout1D(0.25),
        L.Reshape((3, 2, 2)),
        L.SpatialDropout2D(0.125),
        L.Reshape((3, 1, 2, 2)),
        L.SpatialDropout3D(0.125),
        L.Flatten(),
        L.GaussianDropout(0.2),
        L.Dense(2),
    ]


def plain_convnet(k):
    """In torch it is an nn.Sequential."""
    L = k.layers
    return [L.Conv2D(3, (3, 2), activation="relu"), L.MaxPooling2D(), L.Flatten(), L.Dense(2)]


def frozen_start(k):
    L = k.layers
    return [L.Conv2D(4, 2, trainable=False), L.GroupNormalization(2), L.Flatten(), L.Dense(2)]


def constrained(k):
    c, L = k.constraints, k.layers

    def clipped(w):
        return k.ops.clip(w, -0.5, 0.25)

    return [
        L.Conv1D(3, 2, kernel_constraint=c.MaxNorm(0.5, [0, 1]), bias_constraint="non_neg"),
        L.Flatten(),
        L.Dense(
            5, "tanh", kernel_constraint=c.MinMaxNorm(0.25, 0.5, 0.5), activity_regularizer="l2"
        ),
        L.LayerNormalization(
            gamma_regularizer=k.regularizers.L1(0.125), beta_constraint=c.NonNeg()
        ),
        L.Dense(4, kernel_constraint=clipped, activity_regularizer=lambda x: k.ops.sum(x**4) / 8),
        L.Dense(2, kernel_constraint=c.UnitNorm()),
    ]


def warm_up(k):
    class WarmUp(k.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            step = k.ops.cast(step, "float64") + 1
            return k.ops.minimum(step / 4, 2 * k.ops.rsqrt(step)) / 64

    return k.optimizers.SGD(WarmUp(), 0.5)


def many_heads(*activations):
    """Return a model with an output of three units for each activation."""

    def network(k, **settings):
        x = k.Input((4,))
        hidden = k.layers.Dense(5, "tanh")(x)
        heads = [k.layers.Dense(3, own, name=f"y{n}") for n, own in enumerate(activations)]
        return k.Model(x, [head(hidden) for head in heads], **settings)

    return network
