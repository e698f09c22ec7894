package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// refusalTime is how long a list that RBAC has refused is not asked for again.
const refusalTime = time.Minute

// everywhere is the namespace of a list across all of them.
const everywhere = ""

// reading is what one read of the cluster works with.
type reading struct {
	client *client
	// following ends when watches are to. It is nil if there are to be none.
	following context.Context
	changed   *atomic.Bool
}

// collection holds what may be read of a kind: one listing for the whole cluster, or else one for each namespace.
type collection[T any] struct {
	kind[T]
	parts map[string]*part[T]
}

// part is a listing, or a refusal.
type part[T any] struct {
	*listing[T]
	refusedAt time.Time
	// watching has ended unless the listing is kept current.
	watching context.Context
	stop     context.CancelFunc
}

func newCollection[T any](k kind[T]) *collection[T] {
	return &collection[T]{kind: k, parts: map[string]*part[T]{}}
}

// read brings the collection up to date. It tries single namespaces only if it may not list the whole cluster.
func (c *collection[T]) read(ctx context.Context, r reading, namespaces func() ([]string, error)) error {
	if err := c.readPart(ctx, r, everywhere); err != nil {
		return err
	}
	wanted := []string{everywhere}
	if c.isLimited() && c.namespaced {
		names, err := namespaces()
		if err != nil {
			return err
		}
		for _, namespace := range slices.Compact(slices.Sorted(slices.Values(names))) {
			if err := c.readPart(ctx, r, namespace); err != nil {
				return err
			}
		}
		wanted = append(wanted, names...)
	}
	c.keepOnly(wanted, r.changed)
	return nil
}

func (c *collection[T]) keepOnly(namespaces []string, changed *atomic.Bool) {
	for namespace, p := range c.parts {
		if !slices.Contains(namespaces, namespace) {
			p.stop()
			delete(c.parts, namespace)
			changed.Store(true)
		}
	}
}

func (c *collection[T]) readPart(ctx context.Context, r reading, namespace string) error {
	earlier := c.parts[namespace]
	isWatched := earlier != nil && earlier.isWatched()
	wasJustRefused := earlier != nil && time.Since(earlier.refusedAt) < refusalTime
	if isWatched || wasJustRefused {
		return nil
	}
	p := &part[T]{listing: &listing[T]{kind: &c.kind, client: r.client, namespace: namespace, changed: r.changed}, stop: func() {}}
	err := p.list(ctx)
	if apierrors.IsForbidden(err) {
		p.refusedAt = time.Now()
		p.items = nil
	} else if err != nil {
		return err
	}
	if earlier == nil || !earlier.holds(p.items) {
		r.changed.Store(true)
	}
	c.parts[namespace] = p
	if r.following == nil || p.isRefused() {
		return nil
	}
	return p.startWatch(r.following)
}

func (p *part[T]) startWatch(following context.Context) error {
	p.watching, p.stop = context.WithCancel(following)
	opened := make(chan error, 1)
	go func() {
		defer p.stop()
		p.watch(p.watching, opened)
	}()
	err := <-opened
	if err == nil || errors.Is(following.Err(), context.Canceled) { // If following has just ended, the list will do.
		return nil
	}
	p.stop()
	if apierrors.IsForbidden(err) {
		return plainError(fmt.Sprintf("the role may list %s, but not watch them", p.plural))
	}
	return err
}

func (p *part[T]) isWatched() bool { return p.watching != nil && p.watching.Err() == nil }

func (p *part[T]) isRefused() bool { return !p.refusedAt.IsZero() }

func (p *part[T]) holds(items map[string]T) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return reflect.DeepEqual(p.items, items)
}

func (c *collection[T]) isLimited() bool { return c.parts[everywhere].isRefused() }

// readable lists the single namespaces that were read, sorted.
func (c *collection[T]) readable() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.parts)), func(namespace string) bool {
		return namespace == everywhere || c.parts[namespace].isRefused()
	})
}

// items gives every object under NAMESPACE/NAME, and notes in limited where the kind was read, unless that was everywhere.
func (c *collection[T]) items(limited map[string][]string) map[string]T {
	if c.isLimited() {
		limited[c.name] = c.readable()
	}
	all := map[string]T{}
	for _, p := range c.parts {
		p.mu.Lock()
		maps.Copy(all, p.items)
		p.mu.Unlock()
	}
	return all
}
