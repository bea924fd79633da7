package proxy

func (p *proxy) groupLabels() []string { return p.Config.Metrics.GroupLabels }
