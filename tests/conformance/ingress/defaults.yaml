# What every scenario here starts from.
peer: lbc
settings: {ELBOW_INGRESSES: "true"}
