package browser

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// page is a tab in one browser.
type page struct {
	*testing.T
	session      *session
	browser, tab string
}

const phoneWidth = 375

// The keys that type no letter.
const (
	keyTab   = "\ue004"
	keyEnter = "\ue007"
	keyLeft  = "\ue012"
	keyRight = "\ue014"
	keyDown  = "\ue015"
)

func inEachBrowser(t *testing.T, test func(p *page)) {
	for _, browser := range browsers {
		t.Run(browser.name, func(t *testing.T) {
			s, err := browser.start()
			if errors.Is(err, errNotInstalled) {
				lacks(t, err)
			} else if err != nil {
				t.Fatal(err)
			}
			p := &page{T: t, session: s, browser: browser.name}
			var made struct{ Context string }
			p.call("browsingContext.create", object{"type": "tab"}, &made)
			p.tab, s.logged = made.Context, nil
			defer func() {
				p.call("browsingContext.close", object{"context": p.tab}, nil)
				for _, message := range s.logged {
					t.Errorf("console: %s", message)
				}
			}()
			p.resize(1440, 1000)
			test(p)
		})
	}
}

func (p *page) call(method string, params object, result any) {
	p.Helper()
	if err := p.session.call(method, params, result); err != nil {
		p.Fatal(err)
	}
}

func (p *page) resize(width, height int) {
	p.call("browsingContext.setViewport", object{"context": p.tab, "viewport": object{"width": width, "height": height}}, nil)
}

func (p *page) open(url string) {
	p.Helper()
	p.call("browsingContext.navigate", object{"context": p.tab, "url": url, "wait": "complete"}, nil)
}

func (p *page) reload() {
	p.call("browsingContext.reload", object{"context": p.tab, "wait": "complete"}, nil)
}

// run runs a script in the page, waits for the promise that it may give, and returns the value if that is a text.
func (p *page) run(script string) string {
	p.Helper()
	var outcome struct {
		Result           struct{ Value json.RawMessage }
		ExceptionDetails *struct{ Text string }
	}
	p.call("script.evaluate", object{"target": object{"context": p.tab}, "expression": script, "awaitPromise": true}, &outcome)
	if outcome.ExceptionDetails != nil {
		p.Fatalf("%.200s: %s", script, outcome.ExceptionDetails.Text)
	}
	var text string
	_ = json.Unmarshal(outcome.Result.Value, &text)
	return text
}

func evaluate[T any](p *page, expression string) (value T) {
	p.Helper()
	if err := json.Unmarshal([]byte(p.run("(async () => JSON.stringify(await ("+expression+")))()")), &value); err != nil {
		p.Fatalf("%s: %v", expression, err)
	}
	return value
}

func all(selector string) string { return fmt.Sprintf("[...document.querySelectorAll(%q)]", selector) }

// texts returns the text of each element that a selector matches. Cells are set apart by "|".
func (p *page) texts(selector string) []string {
	p.Helper()
	return evaluate[[]string](p, all(selector)+`.map(e => e.cells ? [...e.cells].map(c => c.textContent).join("|") : e.textContent)`)
}

func (p *page) awaitThat(want string, holds func() bool) {
	p.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.Fatalf("want %s; at %s the page says:\n%.4000s", want, p.run("location.hash"), p.run("document.body.innerText"))
		}
	}
}

// await waits until a selector matches exactly n elements.
func (p *page) await(n int, selector string) {
	p.Helper()
	p.awaitThat(fmt.Sprint(n, " of ", selector), func() bool { return len(p.texts(selector)) == n })
}

// awaitText waits until one element that a selector matches holds all these texts.
func (p *page) awaitText(selector string, parts ...string) {
	p.Helper()
	holdsAll := func(text string) bool {
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
	}
	p.awaitThat(fmt.Sprintf("%q in %s", parts, selector), func() bool { return slices.ContainsFunc(p.texts(selector), holdsAll) })
}

// awaitList waits until a selector matches elements with just these texts.
func (p *page) awaitList(selector string, want ...string) {
	p.Helper()
	p.awaitThat(fmt.Sprintf("%q as %s", want, selector), func() bool { return slices.Equal(p.texts(selector), want) })
}

// press types on the keyboard.
func (p *page) press(keys string) {
	p.Helper()
	var actions []object
	for _, key := range keys {
		actions = append(actions, object{"type": "keyDown", "value": string(key)}, object{"type": "keyUp", "value": string(key)})
	}
	p.call("input.performActions", object{"context": p.tab, "actions": []object{{"type": "key", "id": "keys", "actions": actions}}}, nil)
}

// isFocused reports whether the focus is on an element that matches the selector and holds the text.
func (p *page) isFocused(selector, text string) bool {
	p.Helper()
	return evaluate[bool](p, fmt.Sprintf("document.activeElement.matches(%q) && document.activeElement.textContent.includes(%q)", selector, text))
}

// tabTo presses Tab until it comes to such an element.
func (p *page) tabTo(selector, text string) {
	p.Helper()
	p.awaitText(selector, text)
	for presses := 0; !p.isFocused(selector, text); presses++ {
		if presses == 100 {
			p.Fatalf("Tab does not reach %q in %s", text, selector)
		}
		p.press(keyTab)
	}
}

func (p *page) click(selector, text string) { p.Helper(); p.point("mouse", selector, text) }
func (p *page) touch(selector, text string) { p.Helper(); p.point("touch", selector, text) }

func (p *page) point(with, selector, text string) {
	p.Helper()
	p.awaitText(selector, text)
	at := evaluate[[2]int](p, all(selector)+fmt.Sprintf(`.filter(e => e.textContent.includes(%q)).slice(0, 1).flatMap(e => {
		e.scrollIntoView({ block: "center", inline: "center" });
		const box = e.getClientRects()[0];
		return [Math.round(box.x + box.width / 2), Math.round(box.y + box.height / 2)];
	})`, text))
	p.call("input.performActions", object{"context": p.tab, "actions": []object{{
		"type": "pointer", "id": with, "parameters": object{"pointerType": with},
		"actions": []object{{"type": "pointerMove", "x": at[0], "y": at[1]}, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}},
	}}}, nil)
}

// typeInto types over what a field holds.
func (p *page) typeInto(field, keys string) {
	p.Helper()
	p.click(field, "")
	p.run("document.activeElement.select()")
	p.press(keys)
}

// shoot saves a picture of the page, if ORTHANT_SCREENSHOTS names a folder.
func (p *page) shoot(name string) {
	p.Helper()
	dir := os.Getenv("ORTHANT_SCREENSHOTS")
	if dir == "" {
		return
	}
	var picture struct{ Data []byte }
	p.call("browsingContext.captureScreenshot", object{"context": p.tab, "origin": "document"}, &picture)
	if err := os.WriteFile(filepath.Join(dir, name+"-"+p.browser+".png"), picture.Data, 0o644); err != nil {
		p.Fatal(err)
	}
}
