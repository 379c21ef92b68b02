package browser

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/gorilla/websocket"
)

// A session speaks WebDriver BiDi, the one protocol that both browsers have. It makes one call at a time.
type session struct {
	conn   *websocket.Conn
	lastID int
	// logged is what pages have written to their consoles, uncaught errors included.
	logged []string
}

// object is the parameters of a command, whose shapes are the standard's.
type object map[string]any

const callPatience = 2 * time.Minute

// call decodes the command's result into result, unless that is nil.
func (s *session) call(method string, params object, result any) error {
	s.lastID++
	if err := s.conn.WriteJSON(object{"id": s.lastID, "method": method, "params": params}); err != nil {
		return err
	}
	if err := s.conn.SetReadDeadline(time.Now().Add(callPatience)); err != nil {
		return err
	}
	for {
		var message struct {
			ID                     int
			Method, Error, Message string
			Result                 json.RawMessage
			Params                 struct{ Text string }
		}
		switch err := s.conn.ReadJSON(&message); {
		case err != nil:
			return fmt.Errorf("%s: %w", method, err)
		case message.Method == "log.entryAdded":
			s.logged = append(s.logged, message.Params.Text)
		case message.ID != s.lastID:
		case message.Error != "":
			return fmt.Errorf("%s: %s: %s", method, message.Error, message.Message)
		case result == nil:
			return nil
		default:
			return json.Unmarshal(message.Result, result)
		}
	}
}
