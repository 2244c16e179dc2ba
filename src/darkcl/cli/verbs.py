"""Where each command lives, as "module.function" in this package. A command's module is imported only to run it."""

VERBS = {
    "detect": "detecting.detect",
    "classify": "classifying.classify",
    "devices": "describing.devices",
    "info": "describing.info",
    "doctor": "doctor.doctor",
    "bench": "measuring.bench",
    "tune": "tuning.tune",
    "export": "exporting.export",
}

DETECTOR_VERBS = {
    "test": "detecting.test",
    "demo": "demo.demo",
}

CLASSIFIER_VERBS = {
    "predict": "classifying.predict",
}

RNN_VERBS = {
    "generate": "generating.generate",
}
