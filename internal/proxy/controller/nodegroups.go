package controller

import "context"

func newNodeGroups(Options) (func(context.Context), error) { return nil, nil }
