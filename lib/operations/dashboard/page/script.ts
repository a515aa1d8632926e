import { ACTION_HEADER } from '../same-origin.js';

// The little of the DOM that the script uses. Its full types would reach every file of the library.
interface PageElement {
  innerHTML: string;
  textContent: string;
  className: string;
  disabled: boolean;
  readonly dataset: Readonly<Record<string, string | undefined>>;
  closest(selector: string): PageElement | null;
  matches(selector: string): boolean;
}

interface Browser {
  readonly document: {
    readonly hidden: boolean;
    getElementById(id: string): PageElement;
    getSelection(): { readonly isCollapsed: boolean } | null;
    addEventListener(type: 'click', listener: (event: { target: PageElement }) => void): void;
  };
  readonly location: {
    readonly search: string;
    readonly origin: string;
    readonly pathname: string;
  };
  confirm(question: string): boolean;
}

/**
 * Runs in the browser, from its own source text, so it may use nothing else of this module. The
 * server renders and escapes all markup; this only refreshes it and posts the buttons' actions.
 */
function runPage(browser: Browser, actionHeader: string): void {
  const { document, location } = browser;
  // Not a relative URL: fetch refuses one that inherits a user name and password from the page's.
  const base = location.origin + location.pathname;
  const notice = document.getElementById('notice');
  let noticeTimer: ReturnType<typeof setTimeout> | undefined;

  function tell(tone: string, text: string): void {
    notice.className = tone;
    notice.textContent = text;
    clearTimeout(noticeTimer);
    if (tone === 'good') noticeTimer = setTimeout(() => tell('', ''), 6000);
  }

  async function request(query: string, options: RequestInit): Promise<string> {
    // A redirect is a login page, whose markup must not be taken for ours.
    const response = await fetch(base + query, { ...options, redirect: 'error' });
    const text = await response.text();
    if (response.ok) return text;
    throw new Error(
      response.headers.get('content-type')?.startsWith('text/plain')
        ? text
        : `HTTP ${response.status}`,
    );
  }

  async function refresh(part: string): Promise<void> {
    const query = new URLSearchParams(location.search);
    query.set('part', part);
    try {
      const markup = await request(`?${query.toString()}`, { signal: AbortSignal.timeout(30_000) });
      document.getElementById(part).innerHTML = markup;
      if (notice.className === 'stale') tell('', '');
    } catch (error) {
      tell(
        'stale',
        `This page is out of date, as the app does not answer: ${(error as Error).message}`,
      );
    }
  }

  async function act(button: PageElement): Promise<void> {
    const { action = '', question } = button.dataset;
    if (question && !browser.confirm(question)) return;
    button.disabled = true;
    tell('neutral', 'Working…');
    const [tone, text] = await request(action, {
      method: 'POST',
      headers: { [actionHeader]: '1' },
    }).then(
      (done) => ['good', done] as const,
      (error: Error) => ['problem', error.message] as const,
    );
    await Promise.all([refresh('overview'), refresh('messages')]);
    button.disabled = false;
    tell(tone, text);
  }

  async function keepFresh(): Promise<void> {
    // A refresh would drop the text being copied, or the keyboard's place.
    const inUse =
      document.getSelection()?.isCollapsed === false ||
      document.getElementById('overview').matches(':has(:focus-visible)');
    if (!document.hidden && !inUse) await refresh('overview');
    setTimeout(() => void keepFresh(), 3000);
  }

  document.addEventListener('click', ({ target }) => {
    const button = target.closest('button[data-action]');
    if (button) void act(button);
  });
  setTimeout(() => void keepFresh(), 3000);
}

// esbuild, when it keeps names, wraps functions in a helper that lives outside them.
export const SCRIPT: string = `{const __name = (f) => f; (${runPage.toString()})(window, '${ACTION_HEADER}');}`;
