package controller

import "context"

func newRollout(Options) (func(context.Context), error) { return nil, nil }
