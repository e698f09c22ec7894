package kubernetes

import (
	"bytes"
	"context"
	"errors"
	"io"
	"path"
	"reflect"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"consul-auditor/internal/wait"
)

const (
	pageSize = 500
	// watchTime is how long the API server keeps one watch open. One that it has not ended a little later is dead.
	watchTime = time.Minute
	// leastWatchTime keeps a proxy that cuts each watch short from causing a flood of them.
	leastWatchTime = time.Second

	errWatchFailed = plainError("the watch has expired or failed")
)

// kind says how to read one kind of object, and what to keep of each.
type kind[T any] struct {
	name string
	// group is the path of its API group, and plural its name there.
	group, plural string
	namespaced    bool
	encoding      encoding
	decode        func(object) T
}

// listing holds the objects of a kind in one namespace, or in all if that is empty.
type listing[T any] struct {
	*kind[T]
	client    *client
	namespace string
	// changed is set whenever a watch changes the items.
	changed *atomic.Bool
	// version is the point that the items have reached. Once there is a watch, only that uses it.
	version string

	mu    sync.Mutex
	items map[string]T
}

func (l *listing[T]) path() string {
	if l.namespace == "" {
		return path.Join(l.group, l.plural)
	}
	return path.Join(l.group, "namespaces", l.namespace, l.plural)
}

// list reads the objects page by page.
func (l *listing[T]) list(ctx context.Context) (err error) {
	defer refuseMalformed(&err)
	l.items = map[string]T{}
	var body bytes.Buffer
	for next := ""; ; {
		request := l.client.get(l.path(), l.encoding.mediaType()).Param("limit", strconv.Itoa(pageSize)).Param("continue", next)
		if err := readInto(ctx, request, &body); err != nil {
			return err
		}
		p, err := l.encoding.page(body.Bytes())
		if err != nil {
			return errNotKubernetes
		}
		leadsToItself := p.next != "" && p.next == next
		if p.version == "" || leadsToItself {
			return errNotKubernetes
		}
		for _, o := range p.objects {
			l.items[o.key()] = l.decode(o)
		}
		if p.next == "" {
			l.version = p.version
			return nil
		}
		next = p.next
	}
}

// watch keeps the items current until ctx ends or a change may have been missed. It sends once on opened, how its first request went.
func (l *listing[T]) watch(ctx context.Context, opened chan<- error) {
	var once sync.Once
	report := func(err error) { once.Do(func() { opened <- err }) }
	for {
		began := time.Now()
		if !errors.Is(l.watchOnce(ctx, report), io.EOF) || wait.Sleep(ctx, leastWatchTime-time.Since(began)) != nil {
			return
		}
	}
}

// watchOnce gives io.EOF if the API server ended the watch in good order.
func (l *listing[T]) watchOnce(ctx context.Context, opened func(error)) (err error) {
	defer refuseMalformed(&err)
	ctx, cancel := context.WithTimeout(ctx, watchTime+requestTimeout)
	defer cancel()
	stream, err := l.client.get(l.path(), l.encoding.mediaType()).Param("watch", "true").Param("resourceVersion", l.version).
		Param("allowWatchBookmarks", "true").Param("timeoutSeconds", strconv.Itoa(int(watchTime.Seconds()))).Stream(ctx)
	opened(err)
	if err != nil {
		return errWatchFailed
	}
	defer stream.Close()
	next := l.encoding.events(stream)
	for {
		e, err := next()
		if err != nil {
			return err
		}
		if e.kind == "ERROR" || e.version == "" {
			return errWatchFailed
		}
		l.apply(e)
		l.version = e.version
	}
}

func (l *listing[T]) apply(e event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch e.kind {
	case "DELETED":
		delete(l.items, e.key())
		l.changed.Store(true)
	case "ADDED", "MODIFIED":
		if item := l.decode(e.object); !reflect.DeepEqual(item, l.items[e.key()]) {
			l.items[e.key()] = item
			l.changed.Store(true)
		}
	}
}
