package controller

import "context"

func newAutonomy(Options) (func(context.Context), error) { return nil, nil }
