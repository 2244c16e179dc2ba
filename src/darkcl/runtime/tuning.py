def stored_choices(target):
    return lambda site: None
