"""The calls that scaling.py times. A task that starts with "hipjax" is a command line, and any other is Python."""

SHAPES = {"64": (64, 64), "99": (99, 99), "256": (256, 256), "512": (512, 512), "film": (5400, 5000)}
COUNTS = ("10", "1000", "10000")

ONCE = {
    "import jax": "import jax",
    "import hipjax": "import hipjax",
    "hipjax --help": "--help",
    "hipjax score, four regions of 256": "score model.hip large/0.png large/1.png large/2.png large/3.png",
    "hipjax score, the same with a classifier": "score large.hip large/0.png large/1.png large/2.png large/3.png",
    "hipjax demo": "demo --overwrite",
    "load": "hj.load('model.hip')",
    "Model.save": "model.save('out.hip')",
    "pretrained": "hj.pretrained('mammogram')",
    "mias_truth": "hj.mias_truth(films)",
    "read_mias, 12 films": "hj.read_mias(films)",
}
BY_SIZE = {
    "read_image": "hj.read_image(f'{size}.png')",
    "write_image": "hj.write_image('out.png', image)",
    "phantoms.phantom": "hj.phantoms.phantom('mass', image.shape)",
    "cut_regions": "hj.cut_regions([image], ['a'], centres=[(30, 30)])",
    "best_basis": "hj.best_basis([image])",
    "fit, 3 iterations": "hj.fit(model.graph, [image], max_iterations=3)",
    "score": "hj.score(model, [image])",
    "bits_per_pixel": "hj.bits_per_pixel(model, [image])",
    "Model.log_prob": "model.log_prob(image)",
    "Model.log_prob, under jit": "compiled(model, image)",
    "Model.level_log_probs": "model.level_log_probs(image)",
    "Model.log_prob_map": "model.log_prob_map(image)",
    "Model.posterior": "model.posterior(image)",
    "Model.sample": "model.sample(jax.random.key(0), image.shape)",
    "HIPDistribution.log_prob": "hj.HIPDistribution(model, image.shape).log_prob(image)",
    "plots.labels": "hj.plots.labels(model, image).savefig('out.png')",
    "compress": "hj.compress(image)",
    "compress, rms=8": "hj.compress(image, rms=8)",
    "decompress": "hj.decompress(Path(f'{size}.hipz').read_bytes())",
    "estimate_sigma": "hj.estimate_sigma(noisy, model)",
    "denoise": "hj.denoise(model, noisy, 50.0)",
    "inpaint": "hj.inpaint(model, image, image % 2, shifts=shifts)",
    "upsample": "hj.upsample(model, image[::2, ::2], 2, shifts=shifts)",
    "restore": "hj.restore(model, noisy, blur, 50.0)",
    "evidence_map": "saved('classifier').evidence_map(image)",
    "detect": "hj.detect(saved('classifier'), image)",
    "hipjax compress, which is compress_file": "compress {size}.png -o out.hipz --overwrite",
    "hipjax decompress, which is decompress_file": "decompress {size}.hipz -o out.npy --overwrite",
    "hipjax denoise": "denoise noisy-{size}.npy -o out.npy --model model.hip --sigma 50 --shifts {shifts} --overwrite",
    "hipjax sample": "sample model.hip -o samples --count 1 --size {rows} {cols} --overwrite",
    "hipjax detect": "detect classifier.hip {size}.png --overwrite",
}
BY_COUNT = {
    "read_dataset": "hj.read_dataset(f'{size}.csv')",
    "image_files": "hj.image_files(f'regions-{size}')",
    "score": "hj.score(model, data.images)",
    "mdl_cost": "hj.mdl_cost(model, data.images)",
    "fit, 3 iterations": "hj.fit(model.graph, data.images, max_iterations=3)",
    "fit, one stepwise pass": "hj.fit(model.graph, data.images, max_iterations=1, minibatch=64)",
    "select, to size 2": "hj.select(hj.graphs.single_label(), data.images, max_size=2, max_iterations=3)",
    "HIPClassifier.fit": "hj.HIPClassifier().fit(data.images, data.labels)",
    "HPNNClassifier.fit, 50 steps": "hj.HPNNClassifier(steps=50).fit(data.images, data.labels)",
    "HybridClassifier.fit, 50 steps": "hj.HybridClassifier(steps=50).fit(data.images, data.labels)",
    "HIPClassifier.assess": "saved('classifier').assess(data.images)",
    "HPNNClassifier.assess": "saved('hpnn').assess(data.images)",
    "HybridClassifier.assess": "saved('hybrid').assess(data.images)",
    "hipjax score": "score model.hip {size}.csv -o out.csv --overwrite",
    "hipjax score, classifier": "score classifier.hip {size}.csv -o out.csv --overwrite",
    "hipjax fit, hmt density": "fit {size}.csv --density --model hmt -o out.hip --overwrite",
    "hipjax compare, which is compare": "compare {size}.csv --splits 1 --model hmt --positive a -o {cache}/{run}",
}
REFUSED = {("restore", "film")}  # over its stated limit

# A line runs before the clock starts, if the call names what it makes.
SETUP = {
    "model": "model = hj.load('model.hip')",
    "image": "image = np.load(f'{size}.npy')",
    "noisy": "noisy = np.load(f'noisy-{size}.npy')",
    "data": "data = hj.read_dataset(f'{size}.csv')",
    "shifts": "shifts = 2 if size == 'film' else 8",
    "blur": "blur = lambda x: (x + jax.numpy.roll(x, 1, 0) + jax.numpy.roll(x, 1, 1)) / 3",
    "compiled": "compiled = jax.jit(hj.Model.log_prob)",
    "saved": "saved = functools.cache(lambda name: hj.load(f'{name}.hip'))",
}
