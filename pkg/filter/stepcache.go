package filter

import (
	"container/list"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// A stepCache has decoded objects in it, so only some objects can have one. Sizes
// are in bytes of JSON, which take about eight times as much once decoded.
const (
	stepCacheBudget = 2 << 20
	stepRunSize     = 150 // a run's reads, and the part of its result that is not shared
)

// stepCache caches the runs of single steps on one version of one object. Two
// nodes that differ for one step can then still share the run of another, if
// they reach it with the same input and give the same answers to its questions.
// A nil stepCache caches nothing.
type stepCache struct {
	object *unstructured.Unstructured // the first step's input
	runs   map[stepInput]*decisionTree[stepRun]
	size   int

	element     *list.Element // in stepCaches.byAge
	countedSize int           // how much of size is included in stepCaches.size
}

type stepInput struct {
	step  *step
	input *unstructured.Unstructured
}

func (c *stepCache) find(key stepInput, target *Target) *stepRun {
	if c == nil || c.runs[key] == nil {
		return nil
	}
	return c.runs[key].find(target)
}

func (c *stepCache) insert(key stepInput, target *Target, run *stepRun) {
	if c == nil {
		return
	}
	if c.runs == nil {
		c.runs = map[stepInput]*decisionTree[stepRun]{}
	}
	if c.runs[key] == nil {
		c.runs[key] = &decisionTree[stepRun]{}
	}
	c.runs[key].insert(target, run.nodeReads, run)
	c.size += stepRunSize
}

// stepCaches limits all step caches together to the budget, by evicting the oldest.
type stepCaches struct {
	byAge list.List // of *stepCache, oldest first
	size  int
}

// count adds the size of a cache that is new or has grown.
func (all *stepCaches) count(c *stepCache, objectSize int) {
	if c.element == nil {
		c.element = all.byAge.PushBack(c)
		c.size += objectSize
	}
	all.size += c.size - c.countedSize
	c.countedSize = c.size
	for all.size > stepCacheBudget && all.byAge.Len() > 1 {
		all.evict(all.byAge.Front().Value.(*stepCache))
	}
}

// evict empties a cache, which can then be used again.
func (all *stepCaches) evict(c *stepCache) {
	if c.element != nil {
		all.byAge.Remove(c.element)
		all.size -= c.countedSize
	}
	*c = stepCache{}
}

func (all *stepCaches) evictAll() {
	for all.byAge.Len() > 0 {
		all.evict(all.byAge.Front().Value.(*stepCache))
	}
}
