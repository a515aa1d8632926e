import { styleText } from 'node:util';

export function chapter(title: string): void {
  console.log(`\n${process.stdout.isTTY ? styleText('bold', title) : title}`);
}

export function say(line: string): void {
  console.log(`  ${line}`);
}
