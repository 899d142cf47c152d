// Keeps a scroller at its end while it grows, until the reader scrolls away, and again once they come back.

const NEAR_END = 20;

export class Follower {
  #scroller;
  #top = 0;
  /** Remembered and not measured, because a scroller in a hidden view has no size. */
  #following = true;

  constructor(scroller) {
    this.#scroller = scroller;
    scroller.addEventListener("scroll", () => this.#notice());
    new ResizeObserver(() => this.after()).observe(scroller);
  }

  /** Runs `grow`, and then goes to the end if the reader was there. */
  after(grow) {
    this.#notice();
    grow?.();
    if (this.#following) this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#top = this.#scroller.scrollTop;
  }

  /** Goes to a place and stays there. With no place, it goes to the end and follows. */
  goTo(top) {
    this.#following = top === undefined;
    this.#scroller.scrollTop = top ?? this.#scroller.scrollHeight;
    this.#top = this.#scroller.scrollTop;
  }

  #notice() {
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
    if (!clientHeight || scrollTop === this.#top) return;
    const atEnd = scrollHeight - scrollTop - clientHeight < NEAR_END;
    if (atEnd || scrollTop < this.#top) this.#following = atEnd;
    this.#top = scrollTop;
  }
}
