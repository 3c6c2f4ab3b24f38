# What every scenario here starts from.
peer: lbc
settings: {ELBOW_EXTERNAL_SERVICES: "true"}
