package web

import (
	"sync"
	"time"
)

const (
	// shortestRest is how long a rendering is used even if there is news. With the script's pause it stays under two seconds.
	shortestRest = 900 * time.Millisecond
	// newsRestFactor keeps a slow page with constant news, such as a search of a long history, from holding up the others.
	newsRestFactor = 4
	// restFactor keeps the renderings that no news calls for to a twentieth of a core, however many pages are open.
	restFactor = 20
	// abandonedAfter is how long a page counts as open after a tab last asked for it.
	abandonedAfter = 15 * time.Second
	// maxFollowedBytes bounds the memory of the renderings, and entryBytes is about what one takes besides its content.
	maxFollowedBytes = 16 << 20
	entryBytes       = 1 << 10
)

// followedPages holds the last rendering of each page that is open in a tab. All tabs with one URL share it.
type followedPages struct {
	feed  *Feed
	mu    sync.Mutex
	byURL map[string]*followedPage
}

type followedPage struct {
	// rendering lets one tab render, while the others wait for its result.
	rendering sync.Mutex

	// The mutex of followedPages guards the rest.
	askedAt time.Time
	rendition
}

type rendition struct {
	body packed
	step uint64
	at   time.Time
}

// get gives a page as it should be seen now. News of its topic shows at once. Anything else, such as its times
// and counts, shows as often as the budget allows.
func (p *followedPages) get(url string, about topic, render func(*Audit) (packed, error)) (packed, error) {
	page := p.find(url)
	page.rendering.Lock()
	defer page.rendering.Unlock()
	audit := p.feed.latest.Load()
	if body, ok := p.reusable(page, about, audit.stepNumber()); ok {
		return body, nil
	}
	began := time.Now()
	body, err := render(audit)
	if err == nil {
		p.keep(page, rendition{body, audit.stepNumber(), began})
	}
	return body, err
}

func (p *followedPages) find(url string) *followedPage {
	p.mu.Lock()
	defer p.mu.Unlock()
	page := p.byURL[url]
	if page == nil {
		p.evict()
		page = &followedPage{}
		p.byURL[url] = page
	}
	page.askedAt = time.Now()
	return page
}

func (p *followedPages) reusable(page *followedPage, about topic, step uint64) (packed, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if page.at.IsZero() || page.step == step {
		return page.body, !page.at.IsZero()
	}
	rest := max(shortestRest, newsRestFactor*page.body.cost)
	if !p.feed.hasNews(about, page.step) {
		p.evict()
		var cost time.Duration
		for _, other := range p.byURL {
			cost += other.body.cost
		}
		rest = max(rest, restFactor*cost)
	}
	return page.body, time.Since(page.at) < rest
}

func (p *followedPages) keep(page *followedPage, r rendition) {
	p.mu.Lock()
	defer p.mu.Unlock()
	page.rendition = r
	p.evict()
}

func (p *followedPages) evict() {
	held := 0
	now := time.Now()
	for url, page := range p.byURL {
		size := len(url) + len(page.body.compressed) + entryBytes
		if now.Sub(page.askedAt) > abandonedAfter || held+size > maxFollowedBytes {
			delete(p.byURL, url)
		} else {
			held += size
		}
	}
}

// forget keeps a tab that has just loaded a page from being sent an older rendering of it.
func (p *followedPages) forget(url string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.byURL, url)
}
